"""The code of the operations of the kernel language, one module for each family."""

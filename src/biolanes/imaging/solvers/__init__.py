"""The iterative methods that CT and MRI share, and sparse recovery."""

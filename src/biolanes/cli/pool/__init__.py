"""`biolanes run`: a pipeline whose calls of HMMER are served by warm processes.

    run ── the pipeline ── client, client, ...     one for each call, under HMMER's name
     └──── keeper ──────── worker, worker, ...     one for each call that is under way, and some idle ones

A client connects to a Unix socket in a private folder. The keeper hands the connection to a worker, which takes over
the client's arguments, folder, environment and open files, and runs the command. The keeper then tells the client how
that ended. Until a worker has said that it takes a call, the client is free to run it by itself.
"""

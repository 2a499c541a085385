"""A job queue for one GPU that outlives the terminal. It knows nothing of what its jobs do.

client --SQLite--> worker --socket pair--> child, which runs one job at a time
                     ^
                   keeper, which restarts a worker that was killed

The worker reads each job's environment variables from a holder process, which the client has started.
"""

"""Takes a freshly checked-out worktree to the point where the project's tests can run in it.

That work is called setup. It links or copies assets (files that git does not track but the project
needs, such as `.env` or a folder of data), installs dependencies and configures direnv. `plan.py`
decides what to do, and `setup_steps.py` runs the steps.
"""

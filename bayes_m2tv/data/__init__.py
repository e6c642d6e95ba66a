"""From users' tables, matrices and files to one validated `Dataset`."""

"""The saved format: named arrays and plain metadata in a zip file."""

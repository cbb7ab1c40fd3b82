"""The command line: logs are read, their text becomes values, and a monitor reports on them."""

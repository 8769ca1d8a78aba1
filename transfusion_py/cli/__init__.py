"""The `transfusion` command line.

Only this package prints or exits. It imports the other packages inside its functions, so that a
command starts quickly.
"""

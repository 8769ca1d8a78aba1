"""The `transfusion` command. Only this package prints or exits, and it imports the rest late."""

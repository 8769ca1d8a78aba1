"""All that never runs on a vehicle. The node imports nothing from here."""

"""Shows results: as tables, as HTML pages that open offline, as pictures, and in Rerun."""

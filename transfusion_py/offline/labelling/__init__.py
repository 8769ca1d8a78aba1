"""Labels a recording with a model, and exports boxes for labelling tools and spreadsheets."""

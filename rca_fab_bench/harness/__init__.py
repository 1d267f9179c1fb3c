"""The referee: it runs methods, checks them and turns their predictions into results."""

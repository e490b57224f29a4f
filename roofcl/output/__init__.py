"""Write predictions, labels and checks to the user's GeoPackage."""

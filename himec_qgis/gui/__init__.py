"""The panel and the map tools."""

"""The heatmap of components, and the details of one."""

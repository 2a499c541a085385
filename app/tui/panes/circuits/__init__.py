"""The Circuits pane: a heatmap of components, the details of one, and causal scrubbing."""

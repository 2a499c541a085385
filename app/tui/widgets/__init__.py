"""The parts that panes are drawn with."""

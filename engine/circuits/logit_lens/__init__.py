"""The logit lens (nostalgebraist, 2020), which reads the residual stream of each layer as a prediction."""

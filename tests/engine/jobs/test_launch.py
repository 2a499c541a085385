from shamrun.engine.core.hub import silence_telemetry
from shamrun.engine.jobs.local.launch import LaunchSettings


def test_a_process_warmed_before_a_model_was_looked_up_fits_the_jobs_that_follow(monkeypatch):
    monkeypatch.delenv("HF_HUB_DISABLE_TELEMETRY", raising=False)
    warm = LaunchSettings.here("m")
    silence_telemetry()
    assert LaunchSettings.here("m") == warm

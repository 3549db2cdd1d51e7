import pytest

REDUCED_EFFORT = {
    "position.CERTIFICATE_TILE_COUNT": 300,
    "position._TRAINING_TILE_COUNT": 1200,
    "position._CANDIDATE_TILE_COUNT": 1500,
    "position._REGION_BATCH_SIZES": (1024,) * 24,
    "position._REFINEMENT_SAMPLE_COUNT": 1 << 15,
    "position._FLOOR_FRACTION": 0.04,
    "position_lower_bound._REGION_SAMPLE_COUNT": 1 << 13,
}


@pytest.fixture
def reduce_region_effort(monkeypatch):
    """Design position estimators on a region with coarser lattices and shorter simulations."""
    for name, value in REDUCED_EFFORT.items():
        monkeypatch.setattr(f"motewatch.minimax.{name}", value)

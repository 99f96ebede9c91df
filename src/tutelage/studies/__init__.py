"""Work over many runs: seeds, statistics, reports and sweeps."""

"""The LightningModule, and the optimisers, schedules and engines that it trains with."""

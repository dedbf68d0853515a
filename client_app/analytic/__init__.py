"""What a site keeps for the analytic method: its running sums, and its noise."""

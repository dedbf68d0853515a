"""What the parties say to each other: steps, headers, targets and documents."""

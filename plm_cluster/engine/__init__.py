"""Where a rank's markers live, and how they are swept."""

"""How a request reaches any venue: connections, rate budgets, bans and the clock."""

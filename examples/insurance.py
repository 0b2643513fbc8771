"""A motor tariff from a raw table of policies: how often they claim, and how much. The policies are simulated."""

import numpy as np
import pandas as pd

import structsparse as ss


def simulated_policies(n: int = 10_000) -> pd.DataFrame:
    """Claims are commoner in cities and among the young, and dearer for larger cars. Colour plays no part."""
    rng = np.random.default_rng(0)
    levels = {"area": ["city", "town", "rural"], "car": ["small", "saloon", "van"], "colour": ["red", "blue", "grey"]}
    table = pd.DataFrame({name: rng.choice(values, n) for name, values in levels.items()})
    table = table.assign(age=rng.integers(18, 80, n), years=rng.uniform(0.2, 1, n))
    rates = table["area"].map({"city": 0.6, "town": 0.4, "rural": 0.3}) * 0.98 ** (table["age"] - 18)
    claims = rng.poisson(table["years"] * rates)
    sizes = table["car"].map({"small": 1000, "saloon": 1500, "van": 2000})
    return table.assign(claims=claims, paid=rng.gamma(2 * claims, sizes / 2))


policies = simulated_policies()
factors = ["area", "car", "colour", "age"]
frequency = ss.GroupLassoCV(loss="poisson", rule="1se")
frequency.fit(policies[factors], policies["claims"], offset=np.log(policies["years"]))
claimed = policies[policies["claims"] > 0]
severity = ss.GroupLassoCV(loss="gamma", rule="1se")
severity.fit(claimed[factors], claimed["paid"] / claimed["claims"], sample_weight=claimed["claims"])
premiums = frequency.predict(policies[factors], offset=0) * severity.predict(policies[factors])  # for a whole year
print(frequency.summary(), severity.summary(), sep="\n\n")
print(f"\nPremiums earned over claims paid: {premiums @ policies['years'] / policies['paid'].sum():.3f}")

# Two racks under two spines, and a spare server. The racks' switches aggregate.
version: 1
nodes:
  h[1-8]:     {role: host}
  ps1:        {role: host, agg: {}}
  tor[1-2]:   {role: switch, agg: {rate: 800Mbit, memory: 64MiB}}
  spine[1-2]: {role: switch}
links:
  - {a: "h[1-4]", b: tor1, rate: 200Mbit}
  - {a: "h[5-8]", b: tor2, rate: 200Mbit}
  - {a: "tor[1-2]", b: "spine[1-2]", rate: 60Mbit}
  - {a: ps1, b: spine1, rate: 400Mbit, load: 100Mbit}
jobs:
  - {name: train, workers: "h[1-8]"}

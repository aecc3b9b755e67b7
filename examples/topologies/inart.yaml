# The example in InArt (Liu et al., WWW 2024), with Gbit/s for its unit.
version: 1
nodes:
  w[1-6]: {role: host}
  s[1-2]: {role: host, agg: {rate: 4Gbit}}
  v[1-2]: {role: switch, agg: {rate: 6Gbit}}
links:
  - {a: "w[1-4], s1", b: v1, rate: 6Gbit}
  - {a: "w[5-6], s2", b: v2, rate: 6Gbit}
  - {a: v1, b: v2, rate: 6Gbit}
jobs:
  - {name: push, workers: "w[1-6]", collective: reduce, servers: [s1, s2], workers_fold: false}

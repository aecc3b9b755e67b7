# Two sites with ordinary switches, 10 ms apart there and back.
version: 1
nodes:
  h[1-8]: {role: host}
  east: {role: switch}
  west: {role: switch}
links:
  - {a: "h[1-4]", b: east, rate: 300Mbit}
  - {a: "h[5-8]", b: west, rate: 300Mbit}
  - {a: east, b: west, rate: 100Mbit, delay: 5ms}

"""A small topology in each format that netfold reads."""

YAML = """version: 1
nodes:
  h[1-4]: {role: host}
  ps1: {role: host, address: 192.0.2.9, agg: {}} # a spare server
  tor1: {role: switch, agg: {rate: 10Gbit, memory: 64MiB}, optical: {ports: 2, rate: 100Gbit}}
links:
  - {a: "h[1-4]", b: tor1, rate: 500Mbit}
  - {a: ps1, b: tor1, rate: 1Gbit, load: 200Mbit}
ocs: {reconfigure: 25ms}
jobs:
  - {name: train, workers: "h[1-4]", weight: 2.5}
  - {name: push, workers: "h[1-4]", collective: reduce, servers: [ps1], workers_fold: false}
"""
SLURM = """# two racks
SwitchName=s0 Nodes=a[08-11],login LinkSpeed=100
SwitchName=s1 \\
    Nodes=r[1-2]n[1,3]
SwitchName=top Switches=s[0-1] LinkSpeed=40G
"""
IBNETDISCOVER = """# Topology file
sysimgguid=0x1
Switch\t4 "S-01"\t\t# "MF0;leaf1:MQM8700/U1" enhanced port 0 lid 1 lmc 0
[1]\t"H-0a"[1](a) \t\t# "n1 mlx5_0" lid 2 4xHDR
[2]\t"H-0b"[1](b) \t\t# "n1 mlx5_1" lid 3 4xHDR
[3]\t"H-0c"[1](c) \t\t# "MT4123 ConnectX6 Mellanox Technologies" lid 4 2xEDR

Ca\t1 "H-0a"\t\t# "n1 mlx5_0"
[1](a) \t"S-01"[1]\t\t# lid 2 lmc 0 "MF0;leaf1:MQM8700/U1" lid 1 4xHDR

Ca\t1 "H-0b"\t\t# "n1 mlx5_1"
[1](b) \t"S-01"[2]\t\t# lid 3 lmc 0 "MF0;leaf1:MQM8700/U1" lid 1 4xHDR

Ca\t1 "H-0c"\t\t# "MT4123 ConnectX6 Mellanox Technologies"
[1](c) \t"S-01"[3]\t\t# lid 4 lmc 0 "MF0;leaf1:MQM8700/U1" lid 1 2xEDR
"""
GRAPHML = """<?xml version="1.0" encoding="utf-8"?>
<graphml xmlns="http://graphml.graphdrawing.org/xmlns">
<key id="l" attr.name="label" for="node"/><key id="r" attr.name="role" for="node"/>
<key id="s" attr.name="rate" for="edge"/>
<graph edgedefault="directed">
<node id="0"><data key="l">New York</data></node><node id="1"><data key="l">R&amp;D</data></node>
<node id="2"><data key="r">switch</data></node>
<edge source="0" target="2"><data key="s">10 Gbps</data></edge>
<edge source="2" target="0"><data key="s">8G</data></edge><edge source="1" target="2"/>
</graph></graphml>
"""

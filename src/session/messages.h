/* Every control message, defined once. These lists give the structs, the encoder and the decoder,
 * the fuzzer's inputs, and the list of messages in docs/protocol.md.
 *
 * NF_FIELDS_x lists the fields of `struct nf_x`. The kinds of field are:
 *
 *   U32(name, low, high)      uint32_t, within those limits
 *   U64(name)                 uint64_t, up to INT64_MAX. Times are in nanoseconds
 *   BITS(name)                uint64_t, of any value
 *   FLAG(name)                bool
 *   REAL(name)                double
 *   TEXT(name, size)          char[size]
 *   BYTES(name, size)         uint8_t[size]
 *   ADDRESS(name)             struct nf_address
 *   ERROR(name)               struct nf_error
 *   BLOB(name)                struct nf_blob *, or NULL. A message has at most one
 *   RECORD(name, x)           struct nf_x
 *   LIST(name, x, most)       struct nf_x *, and uint32_t name_count
 *   NUMBERS(name, most)       uint32_t *, and uint32_t name_count
 *
 * A field that is zero does not travel, and an unknown one is ignored. */
#ifndef NF_SESSION_MESSAGES_H
#define NF_SESSION_MESSAGES_H

#include "base/address.h"
#include "base/error.h"
#include "base/numbers.h"
#include "crypto/key_wrap.h"
#include "proto/node.h"
#include "proto/sealer.h"
#include "session/blob.h"

#define NF_PEER_INFO_SIZE 128
#define NF_PEER_SECRET_SIZE 16
#define NF_JOB_IDS_SIZE 1025
#define NF_JOB_PLACE_SIZE 193
#define NF_JOB_LABEL_SIZE 129 /* Of the name that people see. */
#define NF_DAEMON_NAME_SIZE 288
#define NF_PROBE_SIZES_MAX 8
#define NF_KEY_NAME_SIZE 129
#define NF_NODE_NAME_SIZE 256 /* Of a node in the controller's topology. */
#define NF_HOST_NAME_SIZE 65
#define NF_CALL_NAME_SIZE 32
#define NF_LEASES_MAX 32768
#define NF_WATCHED_LINKS_MAX 16384
#define NF_SUBNETS_MAX 128 /* That an aggregator offers. */

/* Why a plan leaves out an aggregator that the job should have. */
enum nf_absence {
    NF_PRESENT,
    NF_UNNEEDED,
    NF_NO_ROOM,
    NF_UNREACHABLE,
};

/* clang-format off */

/* ---- Records, which are parts of messages ---- */

/* Names one communicator at its process's control port. Shrinking it raises the generation. */
#define NF_FIELDS_session_id(F) \
    F(U32, number, 0, UINT32_MAX) \
    F(U32, generation, 0, UINT16_MAX)

/* Tells a job from the others of its tenant and size. `ids` has words such as "SLURM_JOB_ID=7".
 * `host` is the rank's host if MASTER_ADDR is a loopback address there. `master` is where rank 0 is
 * said to be: ranks that agree on it and not on their ids are probably one job, and are told so
 * soon. If another job may have this name, the server waits for `hold` to see a duplicate. */
#define NF_FIELDS_job_name(F) \
    F(TEXT, ids, NF_JOB_IDS_SIZE) \
    F(TEXT, host, NF_JOB_PLACE_SIZE) \
    F(TEXT, master, NF_JOB_PLACE_SIZE) \
    F(U64, hold)

/* A torchrun worker's TORCHELASTIC_RESTART_COUNT and GROUP_RANK, and the time since it started. */
#define NF_FIELDS_attempt(F) \
    F(FLAG, known) \
    F(U32, restarts, 0, UINT32_MAX) \
    F(U32, agent, 0, UINT32_MAX) \
    F(U64, age)

/* Names a plugin's operator. Its code never travels. */
#define NF_FIELDS_operator_name(F) \
    F(TEXT, name, NF_OPERATOR_NAME_SIZE) \
    F(U32, type, 0, NETFOLD_CUSTOM) \
    F(U32, size, 1, NF_ELEMENT_MAX) \
    F(U32, version, 0, UINT32_MAX) \
    F(FLAG, commutative)

/* An interface's address, and how many of its 128 leading bits its subnet shares. */
#define NF_FIELDS_subnet(F) \
    F(ADDRESS, address) \
    F(U32, prefix, 0, 128)

/* An aggregator of a plan. Ranks on the leader's host use `address`, and the others `remote`. In a
 * job on several rails, an address among its `subnets` comes first. */
#define NF_FIELDS_aggregator_info(F) \
    F(TEXT, name, NF_DAEMON_NAME_SIZE) \
    F(U32, absence, NF_PRESENT, NF_UNREACHABLE) \
    F(ADDRESS, address) \
    F(ADDRESS, remote) \
    F(U32, threads, 0, UINT32_MAX) \
    F(BITS, lacks) \
    F(LIST, subnets, subnet, NF_SUBNETS_MAX)

#define NF_FIELDS_lane_limits(F) \
    F(U32, window, 1, NF_WINDOW_MAX) \
    F(U32, credit, 0, UINT32_MAX) \
    F(U32, pool, 0, UINT32_MAX)

/* How an aggregator is to protect a job's packets. Each request has another `lease`, from which the
 * aggregator's threads get their numbers as senders. */
#define NF_FIELDS_sealing(F) \
    F(FLAG, is_clear) \
    F(BYTES, key, NF_JOB_KEY_SIZE) \
    F(U32, lease, 0, UINT32_MAX)

/* One of an aggregator's nodes. Unless it is the root, it has a `place` under the participant
 * `parent`. A stand-in starts `skipped` blocks after the plan's first. */
#define NF_FIELDS_node_spec(F) \
    F(U32, lane, 0, NF_LANES_MAX - 1) \
    F(U32, flow, 0, UINT8_MAX) \
    F(U32, children, 1, NF_CHILDREN_MAX) \
    F(U32, window, 1, NF_WINDOW_MAX) \
    F(U32, pool, 0, UINT32_MAX) \
    F(FLAG, root) \
    F(U32, place, 0, NF_CHILDREN_MAX - 1) \
    F(U32, parent, 0, NF_RANKS_MAX + NF_AGGREGATORS_MAX) \
    F(U32, skipped, 0, UINT32_MAX)

/* The payload sizes of the hello packets that an aggregator is to send to its parent, which has the
 * number `participant`, and runs the lane on that `shard` if it is a rank. With a `fallback_port`,
 * it also tries that port of the parent over TCP. */
#define NF_FIELDS_path_probe(F) \
    F(U32, lane, 0, NF_LANES_MAX - 1) \
    F(U32, flow, 0, NF_FLOWS_MAX - 1) \
    F(ADDRESS, parent) \
    F(NUMBERS, sizes, NF_PROBE_SIZES_MAX) \
    F(U32, participant, 0, NF_RANKS_MAX + NF_AGGREGATORS_MAX) \
    F(FLAG, over_tcp) \
    F(U32, fallback_port, 0, UINT16_MAX) \
    F(U32, shard, 0, NF_FLOWS_MAX - 1)

/* The largest payload that has come back on a path, and how often it has. Between a leader and
 * an aggregator, `tested` and `faults` are those of a struct nf_path_test. */
#define NF_FIELDS_path_result(F) \
    F(U32, block, 0, NF_BLOCK_MAX) \
    F(U32, count, 0, UINT32_MAX) \
    F(U32, tested, 0, NF_PATH_FAULTS) \
    F(U32, faults, 0, NF_PATH_FAULTS) \
    F(FLAG, fallback_echoed)

/* `name` is a hash of the host's name, or of NETFOLD_NODE if it is `named`. */
#define NF_FIELDS_location(F) \
    F(ADDRESS, address) \
    F(U32, name, 0, UINT32_MAX) \
    F(FLAG, named)

#define NF_FIELDS_assigned_aggregator(F) \
    F(ADDRESS, address)

/* Payload bytes and timeouts since the job began, as proto/counters.h defines them. */
#define NF_FIELDS_totals(F) \
    F(U64, contributed_bytes) \
    F(U64, offloaded_bytes) \
    F(U64, resent_bytes) \
    F(U64, saved_bytes) \
    F(U64, timeouts)

/* What a rank's timed hellos have lately found: the round trip with empty queues, and the usual
 * time in the queues of links, in its own sockets, and in those of the `aggregator` where that is
 * longest, which has that number in the plan. `capacity` is its link's bits a second, or 0. */
#define NF_FIELDS_path_delays(F) \
    F(U64, rtt) \
    F(U64, in_links) \
    F(U64, in_rank) \
    F(U64, in_aggregator) \
    F(U32, aggregator, 0, NF_RANKS_MAX + NF_AGGREGATORS_MAX) \
    F(U64, capacity)

/* One rank's answer to a survey. The numbers before `delays` count from the job's start.
 * `started` and `ended` count calls, of which `bare_calls` had no operation, as when MPI carries
 * one. For `active` of the `elapsed` time it had calls running. `waited` sums the waits for their
 * first results, and `waited_squared` the squares. `sent_bytes` and `result_bytes` crossed the
 * network, and `repaired_bytes` of those results came as copies. Its oldest `call`, of so many
 * `bytes`, has been `waiting` so long without progress. It `is_outside` if no operation runs. */
#define NF_FIELDS_reading(F) \
    F(U32, rank, 0, NF_RANKS_MAX - 1) \
    F(TEXT, host, NF_HOST_NAME_SIZE) \
    F(FLAG, is_outside) \
    F(U64, survey) \
    F(U64, started) \
    F(U64, ended) \
    F(U64, bare_calls) \
    F(U64, operations) \
    F(U64, elapsed) \
    F(U64, active) \
    F(U64, waited) \
    F(REAL, waited_squared) \
    F(RECORD, totals, totals) \
    F(U64, sent_bytes) \
    F(U64, result_bytes) \
    F(U64, repaired_bytes) \
    F(RECORD, delays, path_delays) \
    F(U64, waiting) \
    F(TEXT, call, NF_CALL_NAME_SIZE) \
    F(U64, bytes)

#define NF_IDLE_VERDICT "the job has made too few calls lately to be judged"
#define NF_NO_VERDICT ((struct nf_job_verdict){NETFOLD_CAUSE_IDLE, UINT32_MAX, NF_IDLE_VERDICT})

/* `cause` is a netfold_cause. `rank` is the one to blame, or UINT32_MAX. */
#define NF_FIELDS_job_verdict(F) \
    F(U32, cause, NETFOLD_CAUSE_IDLE, NETFOLD_CAUSE_STALL) \
    F(U32, rank, 0, UINT32_MAX) \
    F(TEXT, text, NETFOLD_VERDICT_SIZE)

/* A rank's last few seconds. In the mean it began a call so much `late` after the median rank.
 * `rate` is the bits a second that it sent to other hosts while its calls were under way, and `capacity` what
 * its link can carry, or 0. The losses are fractions, and `rtt` includes the queues. */
#define NF_FIELDS_rank_summary(F) \
    F(U32, rank, 0, NF_RANKS_MAX - 1) \
    F(TEXT, host, NF_HOST_NAME_SIZE) \
    F(U64, late) \
    F(U64, rate) \
    F(U64, capacity) \
    F(REAL, uplink_loss) \
    F(REAL, downlink_loss) \
    F(U64, rtt)

/* ---- On any channel ---- */

/* Between ranks, `received` acknowledges so many numbered messages. */
#define NF_FIELDS_heartbeat(F) \
    F(U64, received)

/* The last message on a channel that its sender refuses. */
#define NF_FIELDS_refusal(F) \
    F(ERROR, error)

/* ---- The rendezvous ---- */

/* A rank waits for `timeout`, and its process has run for `age`. With a `refusal`, it cannot
 * join, and the job fails with that error. */
#define NF_FIELDS_meet(F) \
    F(RECORD, job, job_name) \
    F(RECORD, attempt, attempt) \
    F(U32, rank, 0, NF_RANKS_MAX - 1) \
    F(U32, size, 1, NF_RANKS_MAX) \
    F(U64, timeout) \
    F(U64, age) \
    F(ERROR, refusal) \
    F(BYTES, info, NF_PEER_INFO_SIZE)

#define NF_FIELDS_peers(F) \
    F(BLOB, table)

#define NF_FIELDS_peer(F) \
    F(BYTES, info, NF_PEER_INFO_SIZE)

/* ---- Between a rank and a relay ---- */

/* Names a rank's communicator by the `secret` in its peer info. */
#define NF_FIELDS_relay_address(F) \
    F(BYTES, secret, NF_PEER_SECRET_SIZE) \
    F(RECORD, session, session_id)

/* `job` is 0 until the rank has the peer table. */
#define NF_FIELDS_listen(F) \
    F(RECORD, address, relay_address) \
    F(BITS, job)

/* ---- Between ranks ---- */

#define NF_FIELDS_join(F) \
    F(RECORD, to, session_id) \
    F(U32, rank, 1, NF_RANKS_MAX - 1) \
    F(FLAG, needs_peers) \
    F(BYTES, public_key, NF_PUBLIC_KEY_SIZE)

/* `public_key` is the sender's. */
#define NF_FIELDS_job_key(F) \
    F(BYTES, public_key, NF_PUBLIC_KEY_SIZE) \
    F(BYTES, wrapped, NF_WRAPPED_SIZE)

/* `info` is the sender's, for a child that has missed the rendezvous server's answer. */
#define NF_FIELDS_ping(F) \
    F(RECORD, to, session_id) \
    F(U32, rank, 0, NF_RANKS_MAX - 1) \
    F(BYTES, info, NF_PEER_INFO_SIZE)

#define NF_FIELDS_absent(F) \
    F(FLAG, shrunk)

/* For each rail after the first, every rank's IP address on it, in 16 bytes. */
#define NF_FIELDS_rail_table(F) \
    F(BLOB, table)

/* `plan` is the job's entry of a plan file, and `nodes` has each rank's worker in it. The ranks of
 * an `isolated` job cannot reach each other. Its `stand_in` is the running plan, with the lanes
 * moved to these aggregators. With `duplex`, allgathers and reduce-scatters get lanes apart. Each
 * rank has so many data `threads`. */
#define NF_FIELDS_proposal(F) \
    F(U32, epoch, 1, UINT16_MAX) \
    F(U32, block, NF_BLOCK_MIN, NF_BLOCK_MAX) \
    F(FLAG, measures) \
    F(FLAG, all_paths) \
    F(LIST, aggregators, aggregator_info, NF_AGGREGATORS_MAX) \
    F(LIST, operators, operator_name, NF_OPERATORS_MAX) \
    F(BLOB, plan) \
    F(NUMBERS, nodes, NF_RANKS_MAX) \
    F(FLAG, isolated) \
    F(FLAG, stand_in) \
    F(FLAG, duplex) \
    F(U32, threads, 0, NF_FLOWS_MAX)

#define NF_FIELDS_finish(F) \
    F(U64, operations)

/* With `needs_tcp`, some edge of the job has been given TCP. The plan has `tcp_edges` such. */
#define NF_FIELDS_build(F) \
    F(U32, block, NF_BLOCK_MIN, NF_BLOCK_MAX) \
    F(LIST, lanes, lane_limits, NF_LANES_MAX) \
    F(U32, path_faults, 0, NF_PATH_FAULTS) \
    F(FLAG, needs_tcp) \
    F(U32, tcp_edges, 0, UINT32_MAX) \
    F(U32, long_rtt_us, 0, UINT32_MAX)

#define NF_FIELDS_weight(F) \
    F(U32, weight, 0, UINT32_MAX)

#define NF_FIELDS_fence(F) \
    F(BITS, lanes) \
    F(FLAG, black_hole)

/* The last two are what the validation of a proposed stand-in has found. Unless `datagram_max` is
 * 0, its paths carry no larger payload. */
#define NF_FIELDS_replay(F) \
    F(BITS, lanes) \
    F(BLOB, holdings) \
    F(U32, datagram_max, 0, NF_BLOCK_MAX) \
    F(U32, path_faults, 0, NF_PATH_FAULTS)

/* A subtree's answer to a step: the least `block`, the most `operations` and `rtt_us`, the first
 * `fault`, the sum of `tcp_edges`, and the OR of the rest. `transports` has a bit for each that is
 * chosen. A fault is `fatal` if the job cannot start with it. A subtree is `relayed` if one
 * of its links is. Round 0 has the least `threads` that a rank offers, with the reason as its
 * `fault`, and the most `threads_asked` for. */
#define NF_FIELDS_answer(F) \
    F(U64, round) \
    F(U32, block, 0, NF_BLOCK_MAX) \
    F(U64, operations) \
    F(ERROR, fault) \
    F(FLAG, fatal) \
    F(BLOB, bits) \
    F(FLAG, relayed) \
    F(U32, path_faults, 0, NF_PATH_FAULTS) \
    F(U32, transports, 0, (1 << NF_TRANSPORT_COUNT) - 1) \
    F(U32, tcp_edges, 0, UINT32_MAX) \
    F(U32, rtt_us, 0, UINT32_MAX) \
    F(U32, threads, 0, NF_FLOWS_MAX) \
    F(U32, threads_asked, 0, UINT32_MAX)

/* Lanes on which nothing is answered, and whether some lane loses only its full-size packets.
 * Before the first plan, `outage` says that a control link is silent. */
#define NF_FIELDS_trouble(F) \
    F(U32, epoch, 1, UINT16_MAX) \
    F(BITS, silent) \
    F(FLAG, black_hole) \
    F(FLAG, outage)

/* `dead` is the rank that the error is about, or UINT32_MAX. One that is dead `by_silence` may
 * only be frozen or cut off. */
#define NF_FIELDS_failure(F) \
    F(ERROR, error) \
    F(U32, dead, 0, UINT32_MAX) \
    F(FLAG, by_silence)

#define NF_FIELDS_leave(F) \
    F(U32, rank, 0, NF_RANKS_MAX - 1) \
    F(U64, operations)

#define NF_FIELDS_survivors(F) \
    F(BLOB, members)

/* `verdict` is the one that the last survey gave. */
#define NF_FIELDS_survey(F) \
    F(U64, number) \
    F(RECORD, verdict, job_verdict)

/* The latest reading of each rank in a subtree, in answer to that `survey`. */
#define NF_FIELDS_readings(F) \
    F(U64, survey) \
    F(LIST, ranks, reading, NF_RANKS_MAX)

/* ---- From a leader to its daemons ---- */

#define NF_AGGREGATOR_SUMMARIES_MAX 64

/* What a survey has found, when the job had run for `elapsed`. `totals` count all ranks. Of a job
 * with more than 64 ranks, an aggregator gets only the summary of the rank that is to blame. */
#define NF_FIELDS_diagnosis(F) \
    F(TEXT, name, NF_JOB_LABEL_SIZE) \
    F(U32, size, 1, NF_RANKS_MAX) \
    F(U32, hosts, 1, NF_RANKS_MAX) \
    F(U64, elapsed) \
    F(U64, operations) \
    F(U64, failovers) \
    F(U64, replans) \
    F(RECORD, totals, totals) \
    F(RECORD, verdict, job_verdict) \
    F(LIST, ranks, rank_summary, NF_RANKS_MAX)

/* ---- Between a leader and an aggregator ---- */

/* `asked` is the first address that the leader lists for the aggregator. */
#define NF_FIELDS_open(F) \
    F(BITS, token) \
    F(BITS, job) \
    F(ADDRESS, asked) \
    F(LIST, operators, operator_name, NF_OPERATORS_MAX) \
    F(RECORD, sealing, sealing)

#define NF_FIELDS_probe(F) \
    F(BITS, token) \
    F(RECORD, sealing, sealing)

/* `lacks` has a bit for each of the job's operators. `advertise` has port 0 unless it is set.
 * A probe is told the `source` from which its connection seems to come. */
#define NF_FIELDS_opened(F) \
    F(U32, threads, 1, UINT32_MAX) \
    F(U64, memory) \
    F(U64, buffer) \
    F(BITS, lacks) \
    F(ADDRESS, advertise) \
    F(ADDRESS, source) \
    F(LIST, subnets, subnet, NF_SUBNETS_MAX) \
    F(U64, loan)

#define NF_FIELDS_validate(F) \
    F(U32, epoch, 0, UINT16_MAX) \
    F(LIST, paths, path_probe, NF_LANES_MAX)

#define NF_FIELDS_validated(F) \
    F(LIST, paths, path_result, NF_LANES_MAX)

/* The nodes are in the order of their lanes. `datagram_max` is as in a replay. */
#define NF_FIELDS_install(F) \
    F(U32, participant, 0, NF_RANKS_MAX + NF_AGGREGATORS_MAX) \
    F(U32, epoch, 0, UINT16_MAX) \
    F(U32, block, NF_BLOCK_MIN, NF_BLOCK_MAX) \
    F(U32, first_sequence, 0, UINT32_MAX) \
    F(LIST, nodes, node_spec, NF_LANES_MAX) \
    F(U32, path_faults, 0, NF_PATH_FAULTS) \
    F(U32, datagram_max, 0, NF_BLOCK_MAX)

#define NF_FIELDS_grant(F) \
    F(U32, credit, 0, UINT32_MAX)

/* ---- Between a leader and the controller ---- */

#define NF_FIELDS_admit(F) \
    F(BITS, job) \
    F(TEXT, name, NF_JOB_LABEL_SIZE) \
    F(U32, size, 1, NF_RANKS_MAX) \
    F(U32, hosts, 1, NF_RANKS_MAX) \
    F(REAL, weight) \
    F(FLAG, ordered) \
    F(FLAG, require) \
    F(FLAG, running)

#define NF_STILL_PLANNING "its plan is being made" /* A `why` that will not last. */

/* `plan` and `nodes` are as in a proposal. `why` says why the job gets no aggregator. */
#define NF_FIELDS_assignment(F) \
    F(LIST, aggregators, assigned_aggregator, NF_AGGREGATORS_MAX) \
    F(BLOB, plan) \
    F(NUMBERS, nodes, NF_RANKS_MAX) \
    F(TEXT, why, 256)

/* With `assigned`, the job has this assignment from an earlier controller. */
#define NF_FIELDS_ranks(F) \
    F(LIST, ranks, location, NF_RANKS_MAX) \
    F(FLAG, assigned) \
    F(RECORD, assignment, assignment)

#define NF_FIELDS_clear(F) \
    F(U64, number) \
    F(FLAG, hold)

/* `cleared` is the number of the last `clear` that the job has met. `contributed_bytes` is rank
 * 0's. It explains the traffic that aggregators report, so it comes as often as their reports. */
#define NF_FIELDS_report(F) \
    F(FLAG, moving) \
    F(U32, epoch, 0, UINT16_MAX) \
    F(U64, cleared) \
    F(U64, contributed_bytes)

/* Unless `job` is empty, it asks only for the jobs with that id or name, and for all of their ranks
 * and history. Without that or `all_ranks`, only small jobs list more than the rank to blame. */
#define NF_FIELDS_status(F) \
    F(TEXT, job, NF_JOB_LABEL_SIZE) \
    F(FLAG, all_ranks)

/* The JSON document that `netfold status --json` prints. */
#define NF_FIELDS_state(F) \
    F(BLOB, document)

/* ---- Between an aggregator and the controller ---- */

/* If the address in `location` is the wildcard, the controller takes that of the connection. */
#define NF_FIELDS_announce(F) \
    F(RECORD, location, location) \
    F(U64, memory) \
    F(U64, job_memory)

/* A job, and the name of the key that its leader has shown. */
#define NF_FIELDS_leaseholder(F) \
    F(BITS, job) \
    F(TEXT, key, NF_KEY_NAME_SIZE)

#define NF_FIELDS_lease_report(F) \
    F(LIST, holders, leaseholder, NF_LEASES_MAX) \
    F(FLAG, draining)

/* With a `refusal`, the job gets no lease, or loses the one that it has. */
#define NF_FIELDS_authorization(F) \
    F(RECORD, holder, leaseholder) \
    F(ERROR, refusal)

#define NF_FIELDS_watched_link(F) \
    F(TEXT, neighbour, NF_NODE_NAME_SIZE) \
    F(ADDRESS, address)

#define NF_FIELDS_watch(F) \
    F(LIST, links, watched_link, NF_WATCHED_LINKS_MAX)

#define NF_FIELDS_link_bytes(F) \
    F(TEXT, neighbour, NF_NODE_NAME_SIZE) \
    F(U64, sent) \
    F(U64, received)

/* `time` is on the aggregator's clock. `processor` is the share of the time since the last report
 * for which its busiest fold thread ran. Its jobs hold `reserved` bytes. */
#define NF_FIELDS_traffic(F) \
    F(U64, time) \
    F(LIST, links, link_bytes, NF_WATCHED_LINKS_MAX) \
    F(U64, folded_bytes) \
    F(U64, resent_bytes) \
    F(REAL, processor) \
    F(U64, reserved)

/* Each comes after those that it holds. */
#define NF_RECORDS(X) \
    X(session_id) X(job_name) X(attempt) X(operator_name) X(subnet) X(aggregator_info) X(lane_limits) \
    X(sealing) X(job_key) X(node_spec) X(path_probe) X(path_result) X(location) X(assigned_aggregator) \
    X(totals) X(path_delays) X(reading) X(job_verdict) X(rank_summary) \
    X(heartbeat) X(refusal) X(meet) X(peers) X(peer) X(join) X(ping) X(absent) X(proposal) X(finish) \
    X(build) X(weight) X(fence) X(replay) X(answer) X(trouble) X(failure) X(leave) X(survivors) \
    X(rail_table) X(relay_address) X(listen) X(survey) X(readings) X(diagnosis) \
    X(open) X(probe) X(opened) X(validate) X(validated) X(install) X(grant) \
    X(admit) X(assignment) X(ranks) X(clear) X(report) X(status) X(state) \
    X(announce) X(leaseholder) X(lease_report) X(authorization) X(watched_link) X(watch) X(link_bytes) \
    X(traffic)

/* WITH(TYPE, name, record, route, meaning) is a message with a body, and BARE one without. */
#define NF_MESSAGES(WITH, BARE) \
    WITH(HEARTBEAT, heartbeat, heartbeat, "Any", "The sender is alive") \
    WITH(REFUSAL, refusal, refusal, "Any", "The sender ends the channel, for this reason") \
    BARE(CLOSE, close, "Any", "The job or the registration has ended in good order") \
    WITH(MEET, meet, meet, "Rank to rendezvous server", "Registers a rank") \
    BARE(WITHDRAW, withdraw, "Rank to rendezvous server or relay", "Frees its place without failing the job") \
    WITH(PEERS, peers, peers, "Server to rank 0, and parent to child", "The peer table") \
    BARE(ACCEPT, accept, "Rank 0 to rendezvous server", "It holds the peer table, and that is sound") \
    WITH(PARENT, parent, peer, "Rendezvous server to rank", "Its parent in the control tree") \
    WITH(LISTEN, listen, listen, "Rank to relay", "Registers its address there. A heartbeat answers") \
    WITH(CONNECT, connect, relay_address, "Rank to relay", "Asks for a circuit to that address") \
    BARE(INCOMING, incoming, "Relay to rank", "A caller waits for it") \
    WITH(BIND, bind, relay_address, "Rank to relay", "This channel is for a caller of that address") \
    BARE(CONNECTED, connected, "Relay to rank", "From now on, the channel leads to the rank that it has called") \
    WITH(JOIN, join, join, "Child to parent", "Opens or resumes their link") \
    WITH(JOB_KEY, job_key, job_key, "Parent to child", "The key that seals the job's packets") \
    WITH(PING, ping, ping, "Rank to rank", "Asks whether a communicator is still there") \
    WITH(ABSENT, absent, absent, "Rank or relay to rank", "It is not") \
    WITH(RAILS, rails, rail_table, "Down the tree", "Step: take the ranks' further addresses") \
    WITH(PROPOSAL, proposal, proposal, "Down the tree", "Step: make the next plan, and validate its paths") \
    BARE(HOLD, hold, "Down the tree", "Step: let no further operation send") \
    WITH(FINISH, finish, finish, "Down the tree", "Step: end so many operations") \
    WITH(BUILD, build, build, "Down the tree", "Step: switch to the next plan") \
    WITH(START, start, weight, "Down the tree", "Step: let operations send") \
    WITH(FENCE, fence, fence, "Down the tree", "Step: stop these lanes") \
    WITH(REPLAY, replay, replay, "Down the tree", "Step: go on with them on stand-in trees") \
    WITH(ANSWER, answer, answer, "Up the tree", "A subtree has taken the step") \
    WITH(TROUBLE, trouble, trouble, "Up the tree", "Lanes do not work") \
    WITH(FAILURE, failure, failure, "Through the tree", "The job has failed") \
    WITH(LEAVE, leave, leave, "Through the tree", "A rank leaves after so many operations") \
    BARE(CONFIRM, confirm, "Up the tree", "A subtree has the results of those operations") \
    WITH(SURVEY, survey, survey, "Down the tree", "Asks for every rank's reading") \
    WITH(READINGS, readings, readings, "Up the tree", "A subtree's readings") \
    BARE(WAITING, waiting, "Up the tree", "A rank has made a call, and no survey has come") \
    WITH(DIAGNOSIS, diagnosis, diagnosis, "Leader to controller and aggregators", "The verdict on the job") \
    WITH(SURVIVE, survive, join, "Survivor to the lowest survivor", "It wants to shrink the job") \
    WITH(SURVIVORS, survivors, survivors, "Lowest survivor to the others", "Who goes on") \
    WITH(INFO, info, peer, "Survivor to the lowest survivor", "Its entry in the new peer table") \
    WITH(OPEN, open, open, "Leader to aggregator", "Asks for a lease") \
    WITH(PROBE, probe, probe, "Doctor to aggregator", "Asks it to echo packets for a while") \
    WITH(OPENED, opened, opened, "Aggregator to leader", "What the lease offers") \
    BARE(DUPLICATE, duplicate, "Aggregator to leader", "The job has a lease there by another address") \
    BARE(DRAIN, drain, "Aggregator to leader", "Asks the job to move off") \
    WITH(VALIDATE, validate, validate, "Leader to aggregator", "Has it send hellos to its parents") \
    WITH(VALIDATED, validated, validated, "Aggregator to leader", "What has come back so far") \
    WITH(INSTALL, install, install, "Leader to aggregator", "Its nodes in the next plan") \
    WITH(GRANT, grant, grant, "Aggregator to leader", "The blocks that a child may have in flight") \
    WITH(ADMIT, admit, admit, "Leader to controller", "Registers a job") \
    WITH(RANKS, ranks, ranks, "Leader to controller", "Where its ranks are") \
    WITH(ASSIGN, assign, assignment, "Controller to leader", "The job's aggregators and trees") \
    WITH(WEIGHT, weight, weight, "Controller to leader", "The job's claim on shared links") \
    WITH(CLEAR, clear, clear, "Controller to leader", "Circuits are about to change") \
    WITH(REPORT, report, report, "Leader to controller", "The job's progress, twice a second") \
    WITH(ANNOUNCE, announce, announce, "Aggregator to controller", "Registers an aggregator") \
    WITH(LEASES, leases, lease_report, "Aggregator to controller", "Who holds its regions") \
    WITH(AUTHORIZE, authorize, leaseholder, "Aggregator to controller", "Asks whether a tenant's job may have a lease") \
    WITH(AUTHORIZATION, authorization, authorization, "Controller to aggregator", "Whether it may") \
    WITH(WATCH, watch, watch, "Controller to aggregator", "The links whose bytes it is to count") \
    WITH(TRAFFIC, traffic, traffic, "Aggregator to controller", "Its byte counts, twice a second") \
    WITH(STATUS, status, status, "Operator to a daemon", "Asks for its state") \
    WITH(STATE, state, state, "Daemon to operator", "Its state")

/* ---- The structs ---- */

#define NF_DECLARE_U32(name, low, high) uint32_t name;
#define NF_DECLARE_U64(name) uint64_t name;
#define NF_DECLARE_BITS(name) uint64_t name;
#define NF_DECLARE_FLAG(name) bool name;
#define NF_DECLARE_REAL(name) double name;
#define NF_DECLARE_TEXT(name, size) char name[size];
#define NF_DECLARE_BYTES(name, size) uint8_t name[size];
#define NF_DECLARE_ADDRESS(name) struct nf_address name;
#define NF_DECLARE_ERROR(name) struct nf_error name;
#define NF_DECLARE_BLOB(name) struct nf_blob *name;
#define NF_DECLARE_RECORD(name, record) struct nf_##record name;
#define NF_DECLARE_LIST(name, record, most) struct nf_##record *name; uint32_t name##_count;
#define NF_DECLARE_NUMBERS(name, most) uint32_t *name; uint32_t name##_count;
#define NF_DECLARE_FIELD(kind, ...) NF_DECLARE_##kind(__VA_ARGS__)
#define NF_DECLARE_STRUCT(record) struct nf_##record { NF_FIELDS_##record(NF_DECLARE_FIELD) };

NF_RECORDS(NF_DECLARE_STRUCT)

#define NF_DECLARE_TYPE(type, ...) NF_MSG_##type,
#define NF_DECLARE_BODY(type, name, record, ...) struct nf_##record name;
#define NF_DECLARE_NOTHING(...)

enum nf_message_type {
    NF_MESSAGES(NF_DECLARE_TYPE, NF_DECLARE_TYPE)
    NF_MESSAGE_TYPES
};

struct nf_message {
    enum nf_message_type type;
    uint64_t sequence; /* Numbers the messages of a link between ranks from 1. Otherwise 0. */
    union {
        NF_MESSAGES(NF_DECLARE_BODY, NF_DECLARE_NOTHING)
    };
};

/* clang-format on */

/* Opens the sealer of one of an aggregator's threads. */
static inline bool nf_sealing_open(const struct nf_sealing *sealing, struct nf_sealer *sealer,
                                   uint32_t thread, struct nf_error *error)
{
    return nf_sealer_open(sealer, sealing->is_clear ? NULL : sealing->key,
                          nf_aggregator_sender(sealing->lease, thread), error);
}

#endif

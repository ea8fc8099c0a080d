// Bitonic networks over the integer keys in neighbouring threads' registers, and the ranks of a counting sort.

// Orders each of a thread's keys with the one whose number differs in the bits of `mask`.
template meet_own<T, Own>
void ws::meet_own<T, Own>(inout T keys[Own], int mask) {
  [[unroll]] for (int i = 0; i < Own; ++i) {
    if (i < (i ^ mask)) {
      const T a = keys[i], b = keys[i ^ mask];
      keys[i] = min(a, b), keys[i ^ mask] = max(a, b);
    }
  }
}

// Keeps the lower or the higher of each key and one of `theirs`, in the thread whose number differs in the bits of
// `mask`.
template meet_keys<Threads, T, Own>
void ws::meet_keys<Threads, T, Own>(inout T keys[Own], T theirs[Own], int mask, bool mirrored, bool lower, int exchange) {
  const bool is_far = mask >= ws_subgroup;
  if (is_far) {
    [[unroll]] for (int i = 0; i < Own; ++i) ws::publish<T>(exchange + (i * Threads + ws::thread()) * ws::words<T>, theirs[i]);
    barrier();
  }
  [[unroll]] for (int i = 0; i < Own; ++i) {
    const int from = mirrored ? Own - 1 - i : i;
    const T other = is_far     ? ws::published<T>(exchange + (from * Threads + (ws::thread() ^ mask)) * ws::words<T>)
                    : mask > 0 ? ws::shuffle<T>(theirs[from], int(gl_SubgroupInvocationID) ^ mask)
                               : theirs[from];
    keys[i] = lower ? min(keys[i], other) : max(keys[i], other);
  }
  if (is_far) barrier();
}

// Sorts the bitonic sequence that each `run` threads hold.
template bitonic_merge<Threads, T, Own>
void ws::bitonic_merge<Threads, T, Own>(inout T keys[Own], int run, int exchange) {
  for (int mask = run / 2; mask > 0; mask /= 2)
    ws::meet_keys<Threads, T, Own>(keys, keys, mask, false, (ws::thread() & mask) == 0, exchange);
  [[unroll]] for (int bit = findMSB(Own) - 1; bit >= 0; --bit) ws::meet_own<T, Own>(keys, 1 << bit);
}

// Each run of threads keeps, in order, the smaller half of its state and its keys; if `fresh`, just the keys.
template keep_smallest<Run, Threads, T, Own>
void ws::keep_smallest<Run, Threads, T, Own>(inout ws::Min<T> state[Own], T keys[Own], bool fresh, int exchange) {
  [[unroll]] for (int level = 0; level < findMSB(Own); ++level) {
    ws::meet_own<T, Own>(keys, (2 << level) - 1);
    [[unroll]] for (int bit = level - 1; bit >= 0; --bit) ws::meet_own<T, Own>(keys, 1 << bit);
  }
  for (int run = 1; run < Run; run *= 2) {
    ws::meet_keys<Threads, T, Own>(keys, keys, 2 * run - 1, true, (ws::thread() & run) == 0, exchange);
    ws::bitonic_merge<Threads, T, Own>(keys, run, exchange);
  }
  if (!fresh) {
    T kept[Own];
    [[unroll]] for (int i = 0; i < Own; ++i) kept[i] = state[i].value;
    ws::meet_keys<Threads, T, Own>(keys, kept, Run - 1, true, true, exchange);
    ws::bitonic_merge<Threads, T, Own>(keys, Run, exchange);
  }
  [[unroll]] for (int i = 0; i < Own; ++i) state[i].value = keys[i];
}

// Gives each run of threads the smallest of what all the runs in an extent have kept.
template merge_runs<Run, Extent, Threads, T, Own>
void ws::merge_runs<Run, Extent, Threads, T, Own>(inout ws::Min<T> state[Own], int exchange) {
  T keys[Own];
  [[unroll]] for (int i = 0; i < Own; ++i) keys[i] = state[i].value;
  for (int extent = 2 * Run; extent <= Extent; extent *= 2) {
    ws::meet_keys<Threads, T, Own>(keys, keys, extent - 1, true, true, exchange);
    ws::bitonic_merge<Threads, T, Own>(keys, Run, exchange);
  }
  [[unroll]] for (int i = 0; i < Own; ++i) state[i].value = keys[i];
}

// Replaces each digit with the number of equal ones before it, in the order of subgroups, items and lanes.
template rank_digits<Width, Bins, Threads, Items, Counts>
void ws::rank_digits<Width, Bins, Threads, Items, Counts>(inout int digits[Items], int exchange) {
  const int own = exchange + int(gl_SubgroupID) * Bins;
  for (int bin = int(gl_SubgroupInvocationID); bin < Bins; bin += ws_subgroup) ws_exchange[own + bin] = 0u;
  subgroupBarrier();
  int ranks[Items];
  [[unroll]] for (int i = 0; i < Items; ++i) {
    uvec4 peers = subgroupBallot(true);
    [[unroll]] for (int bit = 0; bit < Width; ++bit) {
      const bool is_set = (digits[i] >> bit & 1) != 0;
      const uvec4 votes = subgroupBallot(is_set);
      peers &= is_set ? votes : ~votes;
    }
    ranks[i] = int(ws_exchange[own + digits[i]] + subgroupBallotExclusiveBitCount(peers));
    const bool is_last = subgroupBallotFindMSB(peers) == gl_SubgroupInvocationID;
    subgroupBarrier();
    if (is_last) ws_exchange[own + digits[i]] = ranks[i] + 1;
    subgroupBarrier();
  }
  barrier();
  for (int bin = ws::thread(); bin < Bins; bin += Threads) {
    uint total = 0u;
    for (int tally = exchange + bin; tally < exchange + Threads / ws_subgroup * Bins; tally += Bins) {
      const uint count = ws_exchange[tally];
      ws_exchange[tally] = total;
      total += count;
    }
    Counts[bin] = total;
  }
  barrier();
  [[unroll]] for (int i = 0; i < Items; ++i) digits[i] = ranks[i] + int(ws_exchange[own + digits[i]]);
  subgroupBarrier();  // the next call clears the subgroup's tallies
}

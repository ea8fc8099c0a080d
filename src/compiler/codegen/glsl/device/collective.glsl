// Reductions and scans of reducer states across lanes and subgroups of any size, always in a fixed order.

alias Block = block

// The value or the state that a lane has.
template shuffle<State:Extreme<T, Index, Largest, LastWins>>
State ws::shuffle<State>(State x, int lane) { return State(ws::shuffle<T>(x.value, lane), ws::shuffle<Index>(x.index, lane)); }

template shuffle<State:Softmax<T>>
State ws::shuffle<State>(State x, int lane) { return State(ws::shuffle<T>(x.max, lane), ws::shuffle<T>(x.sum, lane)); }

template shuffle<State:RunningProd<T>>
State ws::shuffle<State>(State x, int lane) { return State(ws::shuffle<T>(x.value, lane), ws::shuffle<T>(x.kind, lane)); }

template shuffle<State:Moments<T>>
State ws::shuffle<State>(State x, int lane) {
  return State(ws::shuffle<T>(x.mean, lane), ws::shuffle<T>(x.m2, lane), ws::shuffle<T>(x.count, lane));
}

template shuffle<State:Sum<T>|Prod<T>|Max<T>|Min<T>|NanMin<T>>
State ws::shuffle<State>(State x, int lane) { return State(ws::shuffle<T>(x.value, lane)); }

template shuffle<T:int64_t|double>
T ws::shuffle<T>(T x, int lane) { return ws::widen<T>(pack64(subgroupShuffle(unpack32(ws::narrow<T>(x)), lane))); }

template shuffle<T>
T ws::shuffle<T>(T x, int lane) { return ws::widen<T>(subgroupShuffle(ws::narrow<T>(x), lane)); }

// What a value or a state takes of the exchange, as the validator reserves it.
alias words<Extreme<T, Index, Largest, LastWins>> = 4
alias words<Softmax<T>|RunningProd<T>> = (2 * ws::words<T>)
alias words<Moments<T>> = (3 * ws::words<T>)
alias words<Sum<T>|Prod<T>|Max<T>|Min<T>|NanMin<T>> = ws::words<T>
alias words<int64_t|double> = 2
alias words<T> = 1

template publish<State:Extreme<T, Index, Largest, LastWins>>
void ws::publish<State>(int at, State x) { ws::publish<T>(at, x.value), ws::publish<Index>(at + 2, x.index); }

template publish<State:Softmax<T>>
void ws::publish<State>(int at, State x) { ws::publish<T>(at, x.max), ws::publish<T>(at + ws::words<T>, x.sum); }

template publish<State:RunningProd<T>>
void ws::publish<State>(int at, State x) { ws::publish<T>(at, x.value), ws::publish<T>(at + ws::words<T>, x.kind); }

template publish<State:Moments<T>>
void ws::publish<State>(int at, State x) {
  ws::publish<T>(at, x.mean), ws::publish<T>(at + ws::words<T>, x.m2), ws::publish<T>(at + 2 * ws::words<T>, x.count);
}

template publish<State:Sum<T>|Prod<T>|Max<T>|Min<T>|NanMin<T>>
void ws::publish<State>(int at, State x) { ws::publish<T>(at, x.value); }

template publish<T:int64_t|double>
void ws::publish<T>(int at, T x) { ws_exchange[at] = uint(ws::narrow<T>(x)), ws_exchange[at + 1] = uint(ws::narrow<T>(x) >> 32); }

template publish<T>
void ws::publish<T>(int at, T x) { ws_exchange[at] = ws::narrow<T>(x); }

template published<State:Extreme<T, Index, Largest, LastWins>>
State ws::published<State>(int at) { return State(ws::published<T>(at), ws::published<Index>(at + 2)); }

template published<State:Softmax<T>|RunningProd<T>>
State ws::published<State>(int at) { return State(ws::published<T>(at), ws::published<T>(at + ws::words<T>)); }

template published<State:Moments<T>>
State ws::published<State>(int at) {
  return State(ws::published<T>(at), ws::published<T>(at + ws::words<T>), ws::published<T>(at + 2 * ws::words<T>));
}

template published<State:Sum<T>|Prod<T>|Max<T>|Min<T>|NanMin<T>>
State ws::published<State>(int at) { return State(ws::published<T>(at)); }

template published<T:int64_t|double>
T ws::published<T>(int at) { return ws::widen<T>(pack64(uvec2(ws_exchange[at], ws_exchange[at + 1]))); }

template published<T>
T ws::published<T>(int at) { return ws::widen<T>(ws_exchange[at]); }

template merged<State>
State ws::merged<State>(State earlier, State later) {
  ws::state_merge<State>(earlier, later);
  return earlier;
}

// Whether a merge rounds alike in both orders.
alias commutes<Softmax<T>|Moments<T>> = false
alias commutes<State> = true

// Reduces so many lanes that are `stride` apart, and gives each of them the result.
template across_lanes<State>
State ws::across_lanes<State>(State state, int stride, int lanes) {
  const int lane = int(gl_SubgroupInvocationID);
  [[unroll]] for (int bit = 0; bit < findMSB(lanes); ++bit) {
    ws::state_merge<State>(state, ws::shuffle<State>(state, lane ^ stride << bit));
  }
  if (!ws::commutes<State> && lanes > 1) state = ws::shuffle<State>(state, lane & ~((lanes - 1) * stride));
  return state;
}

// Reduces each state over threads that are a stride apart.
template combine<Stride, Extent, Threads, block, State, Count>
void ws::combine<Stride, Extent, Threads, block, State, Count>(inout State states[Count], int exchange) {
  const int lanes = Stride % ws_subgroup == 0 || Extent == 1 ? 1 : min(Extent, ws_subgroup / Stride);
  const int parts = Extent / lanes;
  [[unroll]] for (int n = 0; n < Count; ++n) states[n] = ws::across_lanes<State>(states[n], Stride, lanes);
  if (parts == 1) return;
  const int along = ws::thread() / Stride % Extent;
  const int first = exchange + (ws::thread() / (Stride * Extent) * Stride + ws::thread() % Stride) * ws::words<State>;
  const int apart = Threads / Extent * ws::words<State>;
  if (along % lanes == 0) {
    [[unroll]] for (int n = 0; n < Count; ++n) ws::publish<State>(first + (n * parts + along / lanes) * apart, states[n]);
  }
  barrier();
  const int readers = min(lanes, 1 << findMSB(parts));
  [[unroll]] for (int n = 0; n < Count; ++n) {
    State state = ws::published<State>(first + (n * parts + along % readers) * apart);
    for (int turn = readers; turn < parts; turn += readers) {
      const int part = turn + along % readers;
      if (part < parts) ws::state_merge<State>(state, ws::published<State>(first + (n * parts + part) * apart));
    }
    states[n] = ws::across_lanes<State>(state, Stride, readers);
  }
}

// Turns each item into the reduction of `carry` and all items up to it, in the order outer, thread, inner. The threads
// are neighbours. `carry` becomes the total.
template scan<Extent, State, Outer, Inner>
void ws::scan<Extent, State, Outer, Inner>(inout State carry, inout State items[Outer][Inner], int exchange) {
  const int lanes = min(Extent, ws_subgroup), parts = Extent / lanes;
  const int own = int(gl_SubgroupInvocationID), lane = own % lanes, part = ws::thread() / ws_subgroup % parts;
  const int first = exchange + ws::thread() / Extent * Outer * parts * ws::words<State>;
  State totals[Outer];  // of this lane and those before it
  [[unroll]] for (int o = 0; o < Outer; ++o) {
    [[unroll]] for (int i = 1; i < Inner; ++i) items[o][i] = ws::merged<State>(items[o][i - 1], items[o][i]);
    totals[o] = items[o][Inner - 1];
    [[unroll]] for (int bit = 0; bit < findMSB(lanes); ++bit) {
      const State earlier = ws::shuffle<State>(totals[o], max(own - (1 << bit), 0));
      if (lane >= 1 << bit) totals[o] = ws::merged<State>(earlier, totals[o]);
    }
    if (parts > 1 && lane == lanes - 1) ws::publish<State>(first + (o * parts + part) * ws::words<State>, totals[o]);
  }
  if (parts > 1) barrier();
  // Apart from the carry, which is larger, so that each item is rounded at the carry's size only once.
  State so_far = ws::empty<State>();
  [[unroll]] for (int o = 0; o < Outer; ++o) {
    State before = so_far;
    if (parts > 1) {
      for (int p = 0; p < parts; ++p) {
        if (p == part) before = so_far;
        ws::state_merge<State>(so_far, ws::published<State>(first + (o * parts + p) * ws::words<State>));
      }
    } else {
      ws::state_merge<State>(so_far, lanes > 1 ? ws::shuffle<State>(totals[o], own | lanes - 1) : totals[o]);
    }
    if (lanes > 1) {
      const State earlier = ws::shuffle<State>(totals[o], max(own - 1, 0));
      if (lane > 0) ws::state_merge<State>(before, earlier);
    }
    [[unroll]] for (int i = 0; i < Inner; ++i) items[o][i] = ws::merged<State>(carry, ws::merged<State>(before, items[o][i]));
  }
  ws::state_merge<State>(carry, so_far);
  if (parts > 1) barrier();  // the next scan writes the same words
}

// Reducer states. Each starts `empty`, takes elements with `state_add`, and takes a later state with `state_merge`.

alias highest<T:float|double> = ws::infinity<T>()
alias highest<T:bool|uint8_t> = T(255)
alias highest<T> = T(~0ul >> 65 - 8 * ws::size<T>)
alias lowest<T:float|double> = (-ws::infinity<T>())
alias lowest<T> = ws::bit_not<T>(ws::highest<T>)

template Sum<T>
struct ws::Sum<T> { T value; };

template Prod<T>
struct ws::Prod<T> { T value; };

// In order, a product that has reached 0 or infinity stays there. Only the `kind` of later factors then counts: their
// product with each finite one but 0 taken as its sign.
template RunningProd<T>
struct ws::RunningProd<T> { T value; T kind; };

template Max<T>
struct ws::Max<T> { T value; };

template Min<T>
struct ws::Min<T> { T value; };

// The smallest element that is not NaN, if there is one.
template NanMin<T>
struct ws::NanMin<T> { T value; };

// The largest or smallest element and its place. NaN beats every number, and places decide ties.
template Extreme<T, Index, Largest, LastWins>
struct ws::Extreme<T, Index, Largest, LastWins> { T value; Index index; };

// Online softmax: the largest element, and the sum of exp(x - max).
template Softmax<T>
struct ws::Softmax<T> { T max; T sum; };

// Welford's mean and sum of squared distances from it, merged by Chan's rule.
template Moments<T>
struct ws::Moments<T> { T mean; T m2; T count; };

// An element for a state that takes many at once.
template Guarded<T>
struct ws::Guarded<T> { T value; bool valid; };

alias at_first<Sum<T>> = T(0)
alias at_first<Prod<T>> = T(1)
alias at_first<RunningProd<T>> = T(1), T(1)
alias at_first<Max<T>> = ws::lowest<T>
alias at_first<Min<T>> = ws::highest<T>
alias at_first<NanMin<T>> = ws::nan<T>()
alias at_first<Extreme<T, Index, Largest, LastWins>> = Largest ? ws::lowest<T> : ws::highest<T>, LastWins ? -1 : ws::highest<Index>
alias at_first<Softmax<T>> = ws::lowest<T>, T(0)
alias at_first<Moments<T>> = T(0), T(0), T(0)

template empty<State>
State ws::empty<State>() { return State(ws::at_first<State>); }

template empty<State, Count>
State[Count] ws::empty<State, Count>() {
  State states[Count];
  [[unroll]] for (int n = 0; n < Count; ++n) states[n] = ws::empty<State>();
  return states;
}

template least_number<T>
T ws::least_number<T>(T a, T b) { return ws::less<T>(b, a) || isnan(a) ? b : a; }

alias reduce<Sum<T>> = ws::add<T>
alias reduce<Prod<T>> = ws::mul<T>
alias reduce<Max<T>> = ws::maximum<T>
alias reduce<Min<T>> = ws::minimum<T>
alias reduce<NanMin<T>> = ws::least_number<T>

// The terms that count have exponents near 0, where the fast form is as good as the exact one.
alias quick_exp<float> = ws::approximate_exp<float>
alias quick_exp<double> = ws::exp<double>

template softmax_weight<T>
T ws::softmax_weight<T>(T x, T top) { return ws::quick_exp<T>(x - (ws::equal<T>(top, ws::lowest<T>) ? T(0) : top)); }

template share<T>
T ws::share<T>(T part, T total) { return part == total ? T(1) : part / total; }

template state_merge<State:Extreme<T, Index, Largest, LastWins>>
void ws::state_merge<State>(inout State state, State other) {
  const bool is_nan = ws::is_nan<T>(other.value);
  const bool tied = ws::equal<T>(other.value, state.value) || is_nan && ws::is_nan<T>(state.value);
  const bool better = is_nan || (Largest ? ws::less<T>(state.value, other.value) : ws::less<T>(other.value, state.value));
  if (tied ? (LastWins ? other.index > state.index : other.index < state.index) : better) state = other;
}

template state_merge<State:Softmax<T>>
void ws::state_merge<State>(inout State state, State other) {
  const T top = ws::maximum<T>(state.max, other.max);
  state = State(top, state.sum * ws::softmax_weight<T>(state.max, top) + other.sum * ws::softmax_weight<T>(other.max, top));
}

template state_merge<State:Moments<T>>
void ws::state_merge<State>(inout State state, State other) {
  if (other.count == T(0)) return;
  precise T gap = other.mean - state.mean, move = gap * ws::share<T>(other.count, state.count + other.count);
  // An infinite mean stays so, as a sum would.
  precise T mean = state.mean + (ws::is_finite<T>(state.mean) ? move : other.mean);
  precise T m2 = state.m2 + other.m2 + move * state.count * gap;
  state = State(mean, m2, state.count + other.count);
}

template is_ordinary<T>
bool ws::is_ordinary<T>(T x) { return ws::is_finite<T>(x) && !ws::equal<T>(x, T(0)); }

template state_merge<State:RunningProd<T>>
void ws::state_merge<State>(inout State state, State other) {
  const T factor = ws::is_ordinary<T>(state.value) ? other.value : other.kind;
  state = State(ws::mul<T>(state.value, factor), ws::mul<T>(state.kind, other.kind));
}

template state_merge<State>
void ws::state_merge<State>(inout State state, State other) { state.value = ws::reduce<State>(state.value, other.value); }

template state_add<State:Extreme<T, Index, Largest, LastWins>>
void ws::state_add<State>(inout State state, T x, Index at) { ws::state_merge<State>(state, State(x, at)); }

template state_add<State:Softmax<T>>
void ws::state_add<State>(inout State state, T x) { ws::state_merge<State>(state, State(x, T(1))); }

template state_add<State:RunningProd<T>>
void ws::state_add<State>(inout State state, T x) {
  ws::state_merge<State>(state, State(x, ws::is_ordinary<T>(x) ? ws::copy_sign<T>(T(1), x) : x));
}

template state_add<State:Moments<T>>
void ws::state_add<State>(inout State state, T x) {
  ws::state_merge<State>(state, State(x, ws::is_finite<T>(x) ? T(0) : ws::nan<T>(), T(1)));
}

template state_add<State:Sum<T>|Prod<T>|Max<T>|Min<T>|NanMin<T>>
void ws::state_add<State>(inout State state, T x) { state.value = ws::reduce<State>(state.value, x); }

template add_if<State:Sum<T>>
void ws::add_if<State>(inout State state, bool holds, T x) { state.value = holds ? ws::add<T>(state.value, x) : state.value; }

template state_add_all<Count, State:Softmax<T>>
void ws::state_add_all<Count, State>(inout State state, ws::Guarded<T> x[Count]) {
  T top = state.max;
  [[unroll]] for (int i = 0; i < Count; ++i) top = x[i].valid ? ws::maximum<T>(top, x[i].value) : top;
  state = State(top, state.sum * ws::softmax_weight<T>(state.max, top));
  [[unroll]] for (int i = 0; i < Count; ++i) state.sum += x[i].valid ? ws::softmax_weight<T>(x[i].value, top) : T(0);
}

// Sums are taken from a pivot near the data, so that a large mean costs no digits and equal elements give 0.
template state_add_all<Count, State:Moments<T>>
void ws::state_add_all<Count, State>(inout State state, ws::Guarded<T> x[Count]) {
  const T pivot = x[0].valid && ws::is_finite<T>(x[0].value) ? x[0].value : T(0);
  precise T mean = T(0), m2 = T(0), count = T(0);
  [[unroll]] for (int i = 0; i < Count; ++i) {
    if (x[i].valid) mean += x[i].value - pivot, count += 1;
  }
  mean = pivot + mean * ws::share<T>(T(1), count);
  [[unroll]] for (int i = 0; i < Count; ++i) {
    if (x[i].valid) m2 += (x[i].value - mean) * (x[i].value - mean);
  }
  ws::state_merge<State>(state, State(mean, m2, count));
}

template state_add_all<Count, State:NanMin<T>>
void ws::state_add_all<Count, State>(inout State state, ws::Guarded<T> x[Count]) {
  [[unroll]] for (int i = 0; i < Count; ++i) {
    if (x[i].valid) ws::state_add<State>(state, x[i].value);
  }
}

template state_mean_or_nan<State:Moments<T>>
T ws::state_mean_or_nan<State>(State state) { return state.count == T(0) ? ws::nan<T>() : state.mean; }

// The extreme of `Count` elements, and the number of the first that has it; at least `Count` if none is valid.
template first_extreme<Count, Largest, T>
ws::Extreme<T, int, Largest, false> ws::first_extreme<Count, Largest, T>(ws::Guarded<T> x[Count]) {
  ws::Extreme<T, int, Largest, false> best = ws::empty<ws::Extreme<T, int, Largest, false>>();
  [[unroll]] for (int i = 0; i < Count; ++i) {
    if (x[i].valid) ws::state_add<ws::Extreme<T, int, Largest, false>>(best, x[i].value, i);
  }
  return best;
}

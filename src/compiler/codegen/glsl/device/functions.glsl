// Transcendental functions, within a few units in the last place. GLSL's own may be far worse, are not defined at the
// ends of their domains, and take no double.

alias pi<T> = T(3.14159265358979323846lf)
alias ln2<T> = T(0.69314718055994530942lf)
alias log2e<T> = T(1.44269504088896340736lf)
// ln 2 as two parts, of which the first times any exponent is exact.
alias ln2_high<float> = 0.693115234375
alias ln2_low<float> = 3.1946184945309415e-05
alias ln2_high<double> = 0.6931471806019545lf
alias ln2_low<double> = (-4.2009150726810846e-11lf)
// How many terms of a series count.
alias terms<float, Single, Double> = Single
alias terms<double, Single, Double> = Double

// Its coefficients start with the highest power's.
template polynomial<T, Coefficients>
T ws::polynomial<T, Coefficients>(T x) {
  T sum = Coefficients[0];
  [[unroll]] for (int n = 1; n < Coefficients.length(); ++n) sum = sum * x + Coefficients[n];
  return sum;
}

// exp(high + low) is (1 + result) * 2^power.
template reduced_expm1<T>
T ws::reduced_expm1<T>(T high, T low, out int power) {
  const T reach = T(ws::bias<T> + ws::mantissa<T> + 3) * ws::ln2<T>;
  const T x = clamp(high, -reach, reach);
  const T k = roundEven(x * ws::log2e<T>);
  precise T r = x - k * ws::ln2_high<T> + ((x == high ? low : T(0)) - k * ws::ln2_low<T>);
  power = int(k);
  T sum = T(1);
  [[unroll]] for (int n = ws::terms<T, 8, 14>; n > 2; --n) sum = 1 + r * (T(1) / T(n)) * sum;
  return r + r * r * T(0.5) * sum;
}

template exp_of_sum<T>
T ws::exp_of_sum<T>(T high, T low) {
  int power;
  precise T near_one = 1 + ws::reduced_expm1<T>(high, low, power);
  return isnan(high) ? high : ws::scaled<T>(near_one, power);
}

template exp<T>
T ws::exp<T>(T a) { return ws::exp_of_sum<T>(a, T(0)); }

template exp2<T>
T ws::exp2<T>(T a) {
  const T reach = T(ws::bias<T> + ws::mantissa<T> + 3);
  const T x = clamp(a, -reach, reach);
  precise T fraction = x - roundEven(x);
  return isnan(a) ? a : ws::scaled<T>(ws::exp<T>(fraction * ws::ln2<T>), int(roundEven(x)));
}

template expm1<T>
T ws::expm1<T>(T a) {
  if (isnan(a) || a == T(0)) return a;
  if (abs(a) > T(40)) return ws::exp<T>(a) - 1;
  int power;
  const T reduced = ws::reduced_expm1<T>(a, T(0), power), scale = ws::power_of_two<T>(power);
  precise T result = reduced * scale + (scale - 1);
  return result;
}

template sigmoid<T>
T ws::sigmoid<T>(T a) { return 1 / (1 + ws::exp<T>(-a)); }

// |a| is exp(result + low) * 2^exponent. The series is that of 2 atanh((m - 1) / (m + 1)).
template reduced_log<T>
T ws::reduced_log<T>(T a, out T low, out int exponent) {
  T m = ws::significand<T>(a, exponent);
  exponent += int(m > T(1.4142135));
  m *= m > T(1.4142135) ? T(0.5) : T(1);
  precise T above = m - 1, below = m + 1;
  precise T below_low = m - (below - 1), s = above / below;
  precise T s_low = -(ws::product_error<T>(s, below, above) + s * below_low) / below;
  T sum = T(0);
  [[unroll]] for (int n = ws::terms<T, 11, 25>; n > 1; n -= 2) sum = (sum + T(1) / T(n)) * (s * s);
  low = 2 * (s_low + s * sum);
  return 2 * s;
}

// A logarithm of `a`, which is `usual` for a positive, finite number.
template log_or_special<T>
T ws::log_or_special<T>(T a, T usual) {
  if (ws::narrow<T>(a) << 1 == 0) return -ws::infinity<T>();
  return ws::sign_bit<T>(a) ? ws::nan<T>() : ws::is_finite<T>(a) ? usual : a;
}

template log<T>
T ws::log<T>(T a) {
  T low;
  int exponent;
  const T high = ws::reduced_log<T>(a, low, exponent);
  precise T sum = T(exponent) * ws::ln2_high<T> + (high + (low + T(exponent) * ws::ln2_low<T>));
  return ws::log_or_special<T>(a, sum);
}

template log2<T>
T ws::log2<T>(T a) {
  T low;
  int exponent;
  const T high = ws::reduced_log<T>(a, low, exponent);
  return ws::log_or_special<T>(a, T(exponent) + (high + low) * ws::log2e<T>);
}

template log10<T>
T ws::log10<T>(T a) { return ws::div<T>(ws::log<T>(a), T(2.30258509299404568402lf)); }

template log1p<T>
T ws::log1p<T>(T a) {
  precise T sum = 1 + a;
  precise T lost = a - (sum - 1);
  if (isnan(a) || sum == T(1)) return a;
  return ws::log<T>(sum) + (sum > T(0) && sum < T(1e18) ? lost / sum : T(0));
}

template pow<T:float|double>
T ws::pow<T>(T base, T power) {
  if (ws::equal<T>(power, T(0)) || ws::equal<T>(base, T(1))) return T(1);
  if (isnan(base) || isnan(power)) return ws::nan<T>();
  const bool is_whole = isinf(power) || floor(power) == power;
  const bool is_odd = is_whole && !isinf(power) && floor(power * T(0.5)) != power * T(0.5);
  T size = T(1);
  if (base == T(0) || isinf(base) || abs(power) > T(1e30)) {
    if (abs(base) != T(1)) size = (abs(base) > T(1)) == (power > T(0)) ? ws::infinity<T>() : T(0);
  } else {
    if (base < T(0) && !is_whole) return ws::nan<T>();
    T low;
    int exponent;
    const T high = ws::reduced_log<T>(base, low, exponent);
    // The logarithm is kept in two parts, since the power multiplies its error.
    precise T whole = T(exponent) * ws::ln2_high<T>, rough = whole + high;
    precise T rest = high - (rough - whole) + (low + T(exponent) * ws::ln2_low<T>);
    precise T log_high = rough + rest, log_low = rest - (log_high - rough);
    precise T product = power * log_high;
    size = ws::exp_of_sum<T>(product, ws::product_error<T>(power, log_high, product) + power * log_low);
  }
  return is_odd ? ws::copy_sign<T>(size, base) : size;
}

template pow<T>
T ws::pow<T>(T base, T power) {
  if (ws::sign_bit<T>(power)) return base == T(1) || base == T(-1) ? ((power & T(1)) != T(0) ? base : T(1)) : T(0);
  T result = T(1);
  for (; power != T(0); power >>= 1, base *= base) result *= (power & T(1)) != T(0) ? base : T(1);
  return result;
}

// Its bits, after three words of zeros.
template two_over_pi
const uint ws::two_over_pi[] = {
    0u, 0u, 0u, 0xa2f9836eu, 0x4e441529u, 0xfc2757d1u, 0xf534ddc0u, 0xdb629599u, 0x3c439041u, 0xfe5163abu,
    0xdebbc561u, 0xb7246e3au, 0x424dd2e0u, 0x06492eeau, 0x09d1921cu, 0xfe1deb1cu, 0xb129a73eu, 0xe88235f5u,
    0x2ebb4484u, 0xe99c7026u, 0xb45f7e41u, 0x3991d639u, 0x835339f4u, 0x9c845f8bu, 0xbdf9283bu, 0x1ff897ffu,
    0xde05980fu, 0xef2f118bu, 0x5a0a6d1fu, 0x6d367ecfu, 0x27cb09b7u, 0x4f463f66u, 0x9e5fea2du, 0x7527bac7u,
    0xebe5f17bu, 0x3d0739f7u, 0x8a5292eau, 0x6bfb5fb1u, 0x1f8d5d08u, 0x56033046u, 0xfc7b6babu};

// Payne and Hanek's reduction: a positive `a` is (quadrant + 4 n) pi / 2 + result.
template far_reduced<T>
T ws::far_reduced<T>(T a, out int quadrant) {
  int exponent;
  const uint64_t whole = uint64_t(ws::scaled<T>(ws::significand<T>(a, exponent), ws::mantissa<T>));
  // Earlier bits of 2 / pi give only whole turns.
  const int first = exponent - ws::mantissa<T> - 2 + 96;
  uint limbs[6];
  uint64_t carry = 0;
  uint below = 0u;
  [[unroll]] for (int n = 5; n >= 0; --n) {
    const int word = first / 32 + n;
    const uint window = uint(pack64(uvec2(ws::two_over_pi[word + 1], ws::two_over_pi[word])) >> 32 - first % 32);
    const uint64_t near = (whole & 0xffffffffu) * window + (carry & 0xffffffffu);
    const uint64_t far = (whole >> 32) * below + (near & 0xffffffffu);
    limbs[n] = uint(far);
    carry = (carry >> 32) + (near >> 32) + (far >> 32);
    below = window;
  }
  const uint64_t high = pack64(uvec2(limbs[1], limbs[0])), low = pack64(uvec2(limbs[3], limbs[2]));
  quadrant = int(high + (1ul << 61) >> 62);
  const T fraction = T(int64_t(high << 2 | low >> 62)) + ws::scaled<T>(T(low << 2), -64);
  return ws::scaled<T>(fraction, -65) * ws::pi<T>;
}

// Cody and Waite's parts of pi / 2, whose products with a count of quadrants are exact.
template half_pi<float>
const float ws::half_pi<float>[] = {1.5703125, 0.0004837512969970703, 7.549533620476723e-08, 2.563344151594519e-12};

template half_pi<double>
const double ws::half_pi<double>[] = {1.5707963267341256lf, 6.077100506303966e-11lf, 2.0222662487111665e-21lf,
                                      8.4784276603689e-32lf};

// The sine of `a` and so many quarter turns more.
template turned_sin<T>
T ws::turned_sin<T>(T a, int quarters) {
  if (!ws::is_finite<T>(a)) return ws::nan<T>();
  const T k = roundEven(abs(a) * (2 / ws::pi<T>));
  precise T r = abs(a);
  int quadrant;
  if (k < T(ws::terms<T, 8192, 1048576>)) {
    [[unroll]] for (int n = 0; n < 4; ++n) r -= k * ws::half_pi<T>[n];
    quadrant = int(k);
  } else {
    r = ws::far_reduced<T>(r, quadrant);
  }
  if (ws::sign_bit<T>(a)) r = ws::neg<T>(r), quadrant = -quadrant;
  quadrant += quarters;
  T sine = T(1), cosine = T(1);
  [[unroll]] for (int n = ws::terms<T, 10, 18>; n > 0; n -= 2) {
    sine = 1 - r * r * (T(1) / T(n * (n + 1))) * sine;
    cosine = 1 - r * r * (T(1) / T(n * (n - 1))) * cosine;
  }
  const T size = (quadrant & 1) == 0 ? r * sine : cosine;
  return (quadrant & 2) == 0 ? size : -size;
}

template sin<T>
T ws::sin<T>(T a) { return ws::turned_sin<T>(a, 0); }

template cos<T>
T ws::cos<T>(T a) { return ws::turned_sin<T>(a, 1); }

template tan<T>
T ws::tan<T>(T a) { return ws::div<T>(ws::sin<T>(a), ws::cos<T>(a)); }

template atan2<T>
T ws::atan2<T>(T y, T x) {
  if (isnan(x) || isnan(y)) return ws::nan<T>();
  const T small = min(abs(x), abs(y)), large = max(abs(x), abs(y));
  const T ratio = small == T(0) ? T(0) : small == large ? T(1) : ws::div<T>(small, large);
  const bool is_past_eighth = ratio > T(0.41421356);
  const T t = is_past_eighth ? (ratio - 1) / (ratio + 1) : ratio;
  T sum = T(0);
  [[unroll]] for (int n = ws::terms<T, 19, 43>; n > 1; n -= 2) sum = (T(1) / T(n) - sum) * (t * t);
  T angle = t - t * sum + (is_past_eighth ? ws::pi<T> / 4 : T(0));
  if (abs(y) > abs(x)) angle = ws::pi<T> / 2 - angle;
  return ws::copy_sign<T>(ws::sign_bit<T>(x) ? ws::pi<T> - angle : angle, y);
}

template atan<T>
T ws::atan<T>(T a) { return ws::atan2<T>(a, T(1)); }

template other_leg<T>
T ws::other_leg<T>(T a) {
  precise T square = (1 - a) * (1 + a);
  return ws::sqrt<T>(square);
}

template asin<T>
T ws::asin<T>(T a) { return ws::atan2<T>(a, ws::other_leg<T>(a)); }

template acos<T>
T ws::acos<T>(T a) { return ws::atan2<T>(ws::other_leg<T>(a), a); }

// exp(a) / 2, which is finite a little further than exp(a) is.
template half_exp<T>
T ws::half_exp<T>(T a) {
  int power;
  precise T near_one = 1 + ws::reduced_expm1<T>(a, T(0), power);
  return isnan(a) ? a : ws::scaled<T>(near_one, power - 1);
}

template sinh<T>
T ws::sinh<T>(T a) {
  const T rise = ws::expm1<T>(abs(a));
  return ws::copy_sign<T>(abs(a) > T(20) ? ws::half_exp<T>(abs(a)) : T(0.5) * (rise + rise / (rise + 1)), a);
}

template cosh<T>
T ws::cosh<T>(T a) {
  const T larger = ws::half_exp<T>(abs(a));
  return abs(a) > T(20) ? larger : larger + T(0.25) / larger;
}

template tanh<T>
T ws::tanh<T>(T a) {
  const T fall = ws::expm1<T>(-2 * abs(a));
  return ws::copy_sign<T>(ws::div<T>(fall, fall + 2), a);
}

template asinh<T>
T ws::asinh<T>(T a) {
  const T x = abs(a);
  return ws::copy_sign<T>(x > T(1e9) ? ws::log<T>(x) + ws::ln2<T> : ws::log1p<T>(x + x * x / (1 + sqrt(1 + x * x))), a);
}

template acosh<T>
T ws::acosh<T>(T a) {
  if (isnan(a) || a < T(1)) return ws::nan<T>();
  precise T excess = a - 1;
  return a > T(1e9) ? ws::log<T>(a) + ws::ln2<T> : ws::log1p<T>(excess + sqrt(excess * (excess + 2)));
}

template atanh<T>
T ws::atanh<T>(T a) {
  if (isnan(a) || abs(a) > T(1)) return ws::nan<T>();
  return ws::copy_sign<T>(T(0.5) * ws::log1p<T>(ws::div<T>(2 * abs(a), 1 - abs(a))), a);
}

// A Chebyshev fit of erf(x) / x in x^2, up to 1.
template erf_fit<float>
const float ws::erf_fit<float>[] = {
    7.87587506e-05, -0.000801686429, 0.00518908742, -0.026854212, 0.112835947, -0.376126267, 1.12837917};

template erf_fit<double>
const double ws::erf_fit<double>[] = {
    5.957176147748911e-11lf, -1.1372848856791674e-09lf, 1.4659775274047436e-08lf, -1.6350312701054695e-07lf,
    1.6461000484121368e-06lf, -1.4925595266831182e-05lf, 0.0001205533111164271lf, -0.000854832698083379lf,
    0.0052239776248180145lf, -0.026866170645076792lf, 0.11283791670954879lf, -0.3761263890318375lf,
    1.1283791670955126lf};

// A Chebyshev fit of (1 + 2 x) exp(x^2) erfc(x) in (x - 3) / (x + 3), for x from 3 / 7 to 28.
template erfc_fit<float>
const float ws::erfc_fit<float>[] = {
    -0.000640110851, 0.00174696639, 0.00247440461, -0.0237018382, 0.0683149894, -0.119287332, 0.129645305,
    -0.0475613405, -0.135621143, 1.25300805};

template erfc_fit<double>
const double ws::erfc_fit<double>[] = {
    1.4832253577109456e-09lf, 8.726758223583752e-10lf, -1.1062791853522183e-08lf, -1.2951834105305051e-08lf,
    4.669909004696164e-08lf, 1.0136685687659919e-07lf, -1.4703287603777845e-07lf, -6.162967937140778e-07lf,
    3.6069664330538645e-07lf, 3.472288782342741e-06lf, -7.333259277328122e-07lf, -2.010055755174808e-05lf,
    4.9500525505594766e-06lf, 0.00012509936148758822lf, -0.00010515991504641191lf, -0.0007798322759424945lf,
    0.0018886903735771594lf, 0.002529391816733936lf, -0.02377051491965533lf, 0.06830802734392237lf,
    -0.11927366341527423lf, 0.12964515870276264lf, -0.04756229435345119lf, -0.1356211061245812lf,
    1.2530080582697296lf};

template near_erf<T>
T ws::near_erf<T>(T a) { return a * ws::polynomial<T, ws::erf_fit<T>>(a * a); }

template far_erfc<T>
T ws::far_erfc<T>(T a) {
  const T x = min(a, T(28));
  precise T square = x * x;
  const T bell = ws::exp_of_sum<T>(-square, -ws::product_error<T>(x, x, square));
  return isnan(a) ? a : ws::polynomial<T, ws::erfc_fit<T>>((x - 3) / (x + 3)) / (1 + 2 * x) * bell;
}

template erf<T>
T ws::erf<T>(T a) { return abs(a) < T(1) ? ws::near_erf<T>(a) : ws::copy_sign<T>(1 - ws::far_erfc<T>(abs(a)), a); }

template erfc<T>
T ws::erfc<T>(T a) {
  if (abs(a) < T(0.5)) return 1 - ws::near_erf<T>(a);
  const T tail = ws::far_erfc<T>(abs(a));
  return a < T(0) ? 2 - tail : tail;
}

// A Chebyshev fit of lgamma(2 + t) / t, for |t| up to a half.
template lgamma_fit<float>
const float ws::lgamma_fit<float>[] = {
    0.00011347282, -0.000253817096, 0.000506517143, -0.00118586003, 0.00289079532, -0.00738617416, 0.0205807995,
    -0.0673522815, 0.322467033, 0.422784335};

template lgamma_fit<double>
const double ws::lgamma_fit<double>[] = {
    -3.085985478390577e-08lf, 6.472569840064724e-08lf, -9.558178101635195e-08lf, 2.0193835401136915e-07lf,
    -4.508168225446838e-07lf, 9.584207048594987e-07lf, -2.0389077825677104e-06lf, 4.374223481082048e-06lf,
    -9.439526202058818e-06lf, 2.0507291996563825e-05lf, -4.4926233820610826e-05lf, 9.94575066878814e-05lf,
    -0.00022315475858818615lf, 0.0005096695250241955lf, -0.0011927539116998527lf, 0.0028905103307344045lf,
    -0.007385551028674025lf, 0.02058080842778463lf, -0.06735230105319809lf, 0.3224670334241132lf,
    0.42278433509846713lf};

// Stirling's series in 1 / x^2.
template stirling<T>
const T ws::stirling<T>[] = {T(1) / 156, T(-691) / 360360, T(1) / 1188, T(-1) / 1680, T(1) / 1260, T(-1) / 360, T(1) / 12};

template positive_lgamma<T>
T ws::positive_lgamma<T>(T x) {
  if (x > T(12)) {
    const T series = ws::polynomial<T, ws::stirling<T>>(1 / (x * x)) / x;
    return (x - T(0.5)) * (ws::log<T>(x) - 1) + (T(0.41893853320467274178lf) + series);
  }
  const int nearest = int(roundEven(x));
  precise T t = x - T(nearest);
  const T at_two = t * ws::polynomial<T, ws::lgamma_fit<T>>(t);
  if (nearest < 2) return at_two - ws::log1p<T>(t) - (nearest == 0 ? ws::log<T>(t) : T(0));
  T product = T(1);
  for (int n = 2; n < nearest; ++n) product *= T(n) + t;
  return at_two + ws::log<T>(product);
}

template lgamma<T>
T ws::lgamma<T>(T a) {
  if (!ws::is_finite<T>(a)) return ws::abs<T>(a);
  const T of_size = ws::positive_lgamma<T>(abs(a));
  if (a > T(-1e-18)) return of_size;
  precise T fraction = a - roundEven(a);
  if (fraction == T(0)) return ws::infinity<T>();
  return -ws::log<T>(abs(a / ws::pi<T> * ws::sin<T>(ws::pi<T> * fraction))) - of_size;
}

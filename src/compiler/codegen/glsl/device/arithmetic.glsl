// Elementwise operators with PyTorch's meaning, apart from the transcendental ones.

alias mantissa<float> = 23
alias mantissa<double> = 52
alias bias<float> = 127
alias bias<double> = 1023

template infinity<T>
T ws::infinity<T>() { return ws::widen<T>(ws::Bits<T>(2 * ws::bias<T> + 1) << ws::mantissa<T>); }

template nan<T>
T ws::nan<T>() { return ws::widen<T>(~ws::Bits<T>(0) >> 1); }

template is_nan<T:float|double>
bool ws::is_nan<T>(T a) { return isnan(a); }

template is_nan<T>
bool ws::is_nan<T>(T a) { return false; }

template is_finite<T>
bool ws::is_finite<T>(T a) { return ws::narrow<T>(a) << 1 < ws::narrow<T>(ws::infinity<T>()) << 1; }

// Of a normal number.
template power_of_two<T>
T ws::power_of_two<T>(int n) { return ws::widen<T>(ws::Bits<T>(n + ws::bias<T>) << ws::mantissa<T>); }

// a * 2^n, for n up to twice the exponents' range.
template scaled<T>
T ws::scaled<T>(T a, int n) {
  precise T result = a * ws::power_of_two<T>(n >> 1) * ws::power_of_two<T>(n - (n >> 1));
  return result;
}

// |a| as a number from 1 to 2, times 2^exponent.
template significand<T>
T ws::significand<T>(T a, out int exponent) {
  const ws::Bits<T> unit = ws::Bits<T>(1) << ws::mantissa<T>;
  const ws::Bits<T> size = ws::narrow<T>(a) << 1 >> 1;
  const ws::Bits<T> normal = size < unit ? ws::narrow<T>(T(size)) : size;
  exponent = int(normal >> ws::mantissa<T>) - ws::bias<T> - (size < unit ? ws::bias<T> + ws::mantissa<T> - 1 : 0);
  return ws::widen<T>(normal & unit - 1u | ws::narrow<T>(T(1)));
}

// a * b - product, where that is nearly a * b. Vulkan's fma need not be fused, so the operands are split in halves.
template product_error<T>
T ws::product_error<T>(T a, T b, T product) {
  const ws::Bits<T> upper = ~ws::Bits<T>(0) << ws::mantissa<T> / 2 + 1;
  const T a_high = ws::widen<T>(ws::narrow<T>(a) & upper), b_high = ws::widen<T>(ws::narrow<T>(b) & upper);
  precise T a_low = a - a_high, b_low = b - b_high;
  precise T error = a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low;
  return error;
}

template add<bool>
bool ws::add<bool>(bool a, bool b) { return a || b; }

template add<T>
T ws::add<T>(T a, T b) { return a + b; }

template mul<bool>
bool ws::mul<bool>(bool a, bool b) { return a && b; }

template mul<T>
T ws::mul<T>(T a, T b) { return a * b; }

template pinned_add<T>
T ws::pinned_add<T>(T a, T b) {
  precise T result = a + b;
  return result;
}

template pinned_sub<T>
T ws::pinned_sub<T>(T a, T b) {
  precise T result = a - b;
  return result;
}

template pinned_mul<T>
T ws::pinned_mul<T>(T a, T b) {
  precise T result = a * b;
  return result;
}

template equal<T>
bool ws::equal<T>(T a, T b) { return a == b && !ws::is_nan<T>(a) && !ws::is_nan<T>(b); }

template not_equal<T>
bool ws::not_equal<T>(T a, T b) { return !ws::equal<T>(a, b); }

// Mesa 22.3 miscompiles a signed comparison of a constant with a widened integer.
template less<int64_t>
bool ws::less<int64_t>(int64_t a, int64_t b) { return (uint64_t(a) ^ 1ul << 63) < (uint64_t(b) ^ 1ul << 63); }

template less_equal<int64_t>
bool ws::less_equal<int64_t>(int64_t a, int64_t b) { return !ws::less<int64_t>(b, a); }

template less<bool>
bool ws::less<bool>(bool a, bool b) { return !a && b; }

template less<T>
bool ws::less<T>(T a, T b) { return a < b && !ws::is_nan<T>(a) && !ws::is_nan<T>(b); }

template less_equal<bool>
bool ws::less_equal<bool>(bool a, bool b) { return !a || b; }

template less_equal<T>
bool ws::less_equal<T>(T a, T b) { return a <= b && !ws::is_nan<T>(a) && !ws::is_nan<T>(b); }

// NaN comes through.
template maximum<T>
T ws::maximum<T>(T a, T b) { return ws::less<T>(b, a) || ws::is_nan<T>(a) ? a : b; }

template minimum<T>
T ws::minimum<T>(T a, T b) { return ws::less<T>(a, b) || ws::is_nan<T>(a) ? a : b; }

alias bit_and<bool> = ws::mul<bool>
alias bit_or<bool> = ws::add<bool>
alias bit_xor<bool> = ws::not_equal<bool>

template bit_not<bool>
bool ws::bit_not<bool>(bool a) { return !a; }

template bit_not<T>
T ws::bit_not<T>(T a) { return ~a; }

template and_or<T>
T ws::and_or<T>(T a, T b, T c) { return T(ws::Bits<T>(a) & ws::Bits<T>(b) | ws::Bits<T>(c)); }

template shift_left<T>
T ws::shift_left<T>(T a, T b) { return ws::Bits<T>(b) < 8 * ws::size<T> ? T(ws::Bits<T>(a) << uint(b)) : T(0); }

template shift_right<bool>
bool ws::shift_right<bool>(bool a, bool b) { return a && !b; }

template shift_right<T>
T ws::shift_right<T>(T a, T b) { return ws::Bits<T>(b) < 8 * ws::size<T> ? a >> uint(b) : T(-int(ws::sign_bit<T>(a))); }

template sign_bit<uint8_t>
bool ws::sign_bit<uint8_t>(uint8_t a) { return false; }

template sign_bit<T>
bool ws::sign_bit<T>(T a) { return ws::narrow<T>(a) >> 8 * ws::size<T> - 1 != 0; }

template neg<T:float|double>
T ws::neg<T>(T a) { return ws::widen<T>(ws::narrow<T>(a) ^ ws::Bits<T>(1) << 8 * ws::size<T> - 1); }

template neg<T>
T ws::neg<T>(T a) { return T(0) - a; }

template abs<T:float|double>
T ws::abs<T>(T a) { return ws::widen<T>(ws::narrow<T>(a) << 1 >> 1); }

template abs<T>
T ws::abs<T>(T a) { return ws::sign_bit<T>(a) ? ws::neg<T>(a) : a; }

template copy_sign<T>
T ws::copy_sign<T>(T a, T b) {
  const ws::Bits<T> size = ~ws::Bits<T>(0) >> 1;
  return ws::widen<T>(ws::narrow<T>(a) & size | ws::narrow<T>(b) & ~size);
}

template floor<T>
T ws::floor<T>(T a) { return ws::is_finite<T>(a) ? ws::copy_sign<T>(floor(a), a) : a; }

template ceil<T>
T ws::ceil<T>(T a) { return ws::is_finite<T>(a) ? ws::copy_sign<T>(ceil(a), a) : a; }

template trunc<T>
T ws::trunc<T>(T a) { return ws::is_finite<T>(a) ? ws::copy_sign<T>(trunc(a), a) : a; }

template round<T>
T ws::round<T>(T a) { return ws::is_finite<T>(a) ? ws::copy_sign<T>(roundEven(a), a) : a; }

// Vulkan's may be 2.5 units off, so that 6 / 3 falls short of 2, and takes no divisor above 2^126.
template div<float>
float ws::div<float>(float a, float b) {
  const float scale = abs(b) > 1e30 ? 0.25 : 1.0;
  precise float top = a * scale, bottom = b * scale;
  precise float rough = top / bottom;
  precise float correction = ws::product_error<float>(rough, bottom, top) / bottom;
  const bool helps = ws::is_finite<float>(correction) && abs(top) > 1e-27 && abs(rough) > 1e-27;
  precise float result = helps ? rough - correction : rough;
  return result;
}

template div<double>
double ws::div<double>(double a, double b) {
  precise double result = a / b;
  return result;
}

template reciprocal<T>
T ws::reciprocal<T>(T a) { return ws::div<T>(T(1), a); }

// Vulkan's is 1 / inversesqrt, so a square's root need not be whole.
template sqrt<T>
T ws::sqrt<T>(T a) {
  const T rough = sqrt(a);
  precise T better = rough - ws::product_error<T>(rough, rough, a) / (2 * rough);
  return ws::less<T>(a, T(0)) ? ws::nan<T>() : a > T(1e-27) && ws::is_finite<T>(better) ? better : rough;
}

template rsqrt<T>
T ws::rsqrt<T>(T a) {
  return ws::less<T>(a, T(0)) ? ws::nan<T>() : ws::equal<T>(a, T(0)) ? ws::copy_sign<T>(ws::infinity<T>(), a) : inversesqrt(a);
}

template hypot<T>
T ws::hypot<T>(T a, T b) {
  if (isinf(a) || isinf(b)) return ws::infinity<T>();
  if (isnan(a) || isnan(b)) return ws::nan<T>();
  int exponent;
  ws::significand<T>(max(abs(a), abs(b)), exponent);
  const T x = ws::scaled<T>(a, -exponent), y = ws::scaled<T>(b, -exponent);
  return ws::scaled<T>(ws::sqrt<T>(x * x + y * y), exponent);
}

// Long division, in which each step is exact.
template fmod<T:float|double>
T ws::fmod<T>(T a, T b) {
  if (!ws::is_finite<T>(a) || isnan(b) || b == T(0)) return ws::nan<T>();
  if (abs(a) < abs(b)) return a;
  int high, low;
  precise T rest = ws::significand<T>(a, high);
  const T divisor = ws::significand<T>(b, low);
  for (; high > low; --high) rest = 2 * (rest >= divisor ? rest - divisor : rest);
  rest = rest >= divisor ? rest - divisor : rest;
  return ws::copy_sign<T>(ws::scaled<T>(rest, low), a);
}

// GLSL does not define the remainder of a negative number.
template fmod<T>
T ws::fmod<T>(T a, T b) { return b == T(0) ? T(0) : a - ws::trunc_div<T>(a, b) * b; }

template opposes<T>
bool ws::opposes<T>(T rest, T divisor) { return rest != T(0) && ws::sign_bit<T>(rest) != ws::sign_bit<T>(divisor); }

template remainder<T>
T ws::remainder<T>(T a, T b) {
  const T rest = ws::fmod<T>(a, b);
  return ws::opposes<T>(rest, b) ? rest + b : rest;
}

template trunc_div<T:float|double>
T ws::trunc_div<T>(T a, T b) { return ws::trunc<T>(ws::div<T>(a, b)); }

template trunc_div<T>
T ws::trunc_div<T>(T a, T b) {
  const ws::Bits<T> divisor = ws::narrow<T>(ws::abs<T>(b));
  const T size = divisor == 0 ? T(0) : T(ws::narrow<T>(ws::abs<T>(a)) / divisor);
  return ws::sign_bit<T>(a) == ws::sign_bit<T>(b) ? size : ws::neg<T>(size);
}

template floor_div<T:float|double>
T ws::floor_div<T>(T a, T b) {
  if (ws::equal<T>(b, T(0))) return ws::div<T>(a, b);
  const T rest = ws::fmod<T>(a, b);
  precise T quotient = ws::div<T>(a - rest, b) - T(ws::opposes<T>(rest, b));
  return ws::equal<T>(quotient, T(0)) ? ws::copy_sign<T>(T(0), ws::div<T>(a, b)) : ws::round<T>(quotient);
}

template floor_div<T>
T ws::floor_div<T>(T a, T b) { return ws::trunc_div<T>(a, b) - T(ws::opposes<T>(ws::fmod<T>(a, b), b)); }

// The driver's own forms, within a few parts in a million: enough for a result of 16 bits.
template approximate_div<float>
float ws::approximate_div<float>(float a, float b) { return abs(b) > 1e30 ? ws::div<float>(a, b) : a / b; }

template approximate_reciprocal<float>
float ws::approximate_reciprocal<float>(float a) { return ws::approximate_div<float>(1.0, a); }

template approximate_sqrt<float>
float ws::approximate_sqrt<float>(float a) { return ws::less<float>(a, 0.0) ? ws::nan<float>() : sqrt(a); }

template approximate_exp2<float>
float ws::approximate_exp2<float>(float a) { return isnan(a) ? a : a < -150 ? 0.0 : exp2(a); }

template approximate_exp<float>
float ws::approximate_exp<float>(float a) { return ws::approximate_exp2<float>(a * 1.442695041); }

template approximate_sigmoid<float>
float ws::approximate_sigmoid<float>(float a) { return 1 / (1 + ws::approximate_exp<float>(-a)); }

template approximate_tanh<float>
float ws::approximate_tanh<float>(float a) {
  const float near = ws::copy_sign<float>(a - a * a * a * (1.0 / 3), a);
  return ws::less<float>(abs(a), 0.0625) ? near : 1 - 2 / (1 + ws::approximate_exp<float>(2 * a));
}

alias quick_exp2<float> = ws::approximate_exp2<float>
alias quick_exp2<double> = ws::exp2<double>

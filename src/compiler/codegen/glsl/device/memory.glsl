// Loads, stores and atomics. A space is the qualifier of global memory, where a place is an address. Or it is a shared
// array, where a place is its index: `in_shared<array>` of elements, or `in_words<array, Word>` of several at once.

template Pointer<Qualifier, Word>
layout(buffer_reference, buffer_reference_align = ws::size<Word>) Qualifier buffer ws::Pointer<Qualifier, Word> {
  Word at;
};

alias Place<in_shared<Array>|in_words<Array, Word>> = int
alias Place<Qualifier> = uint64_t

// The place of an element in a shared array in which the 16-byte pieces of each row of so many bytes are permuted.
template swizzled<Swizzle, T>
int ws::swizzled<Swizzle, T>(int offset) { return offset ^ (offset * ws::size<T> >> 3 & Swizzle - 16) / ws::size<T>; }

// What one instruction moves for so many elements of a size.
alias Words<1, 8> = uvec2
alias Words<1, Size> = ws::unsigned<Size>
alias Words<2, 1> = uint16_t
alias Words<4, 1> = uint
alias Words<2, 2> = uint
alias Words<8, 1> = uvec2
alias Words<4, 2> = uvec2
alias Words<2, 4> = uvec2
alias Words<Width, Size> = uvec4

template padded<uvec2>
uvec4 ws::padded<uvec2>(uvec2 words) { return uvec4(words, 0u, 0u); }

template padded<Word>
uvec4 ws::padded<Word>(Word words) { return uvec4(words); }

template word_of<uint>
uint ws::word_of<uint>(uvec4 words, int i) { return words[i]; }

template word_of<uvec2>
uvec2 ws::word_of<uvec2>(uvec4 words, int i) { return i == 0 ? words.xy : words.zw; }

template word_of<uvec4>
uvec4 ws::word_of<uvec4>(uvec4 words, int i) { return words; }

template bits_of<8>
uint64_t ws::bits_of<8>(uvec4 words, int i) { return pack64(uvec2(words[2 * i], words[2 * i + 1])); }

template bits_of<Size>
uint ws::bits_of<Size>(uvec4 words, int i) { return words[i * Size / 4] >> 8 * (i * Size % 4) & ~0u >> 32 - 8 * Size; }

template element_of<T>
ws::Value<T> ws::element_of<T>(uvec4 words, int i) { return ws::widen<T>(ws::bits_of<ws::size<T>>(words, i)); }

template insert<T:int64_t|double>
void ws::insert<T>(inout uvec4 words, int i, T x) {
  words[2 * i] = uint(ws::narrow<T>(x));
  words[2 * i + 1] = uint(ws::narrow<T>(x) >> 32);
}

template insert<T>
void ws::insert<T>(inout uvec4 words, int i, ws::Value<T> x) {
  const int byte = i * ws::size<T>;
  words[byte / 4] |= ws::narrow<T>(x) << 8 * (byte % 4);
}

template load<1, T, Space:in_shared<Array>>
ws::Value<T> ws::load<1, T, Space>(int place, bool guard) {
  return ws::widen<T>(guard ? ws::Bits<T>(Array[place]) : ws::Bits<T>(0));
}

template load<1, T, Space>
ws::Value<T> ws::load<1, T, Space>(uint64_t place, bool guard) {
  return ws::widen<T>(guard ? ws::Bits<T>(ws::Pointer<Space, ws::Stored<T>>(place).at) : ws::Bits<T>(0));
}

template load<Width, T, Space:in_shared<Array>>
ws::Vector<T, Width> ws::load<Width, T, Space>(int place, bool guard) {
  ws::Vector<T, Width> vector;
  [[unroll]] for (int i = 0; i < Width; ++i) vector[i] = ws::load<1, T, Space>(place + i, guard);
  return vector;
}

// The bytes of so many elements.
template fetch<Width, T, Space:in_words<Array, Word>>
uvec4 ws::fetch<Width, T, Space>(int place, bool guard) {
  const int parts = ws::size<Word> / 4;
  uvec4 words = uvec4(0u);
  [[unroll]] for (int i = 0; i < Width * ws::size<T> / 4; i += parts) {
    const uvec4 word = guard ? ws::padded<Word>(Array[place + i / parts]) : uvec4(0u);
    [[unroll]] for (int part = 0; part < parts; ++part) words[i + part] = word[part];
  }
  return words;
}

template fetch<Width, T, Space>
uvec4 ws::fetch<Width, T, Space>(uint64_t place, bool guard) {
  uvec4 words = uvec4(0u);
  if (guard) words = ws::padded<ws::Words<Width, ws::size<T>>>(ws::Pointer<Space, ws::Words<Width, ws::size<T>>>(place).at);
  return words;
}

template deposit<Width, T, Space:in_shared<Array>>
void ws::deposit<Width, T, Space>(int place, uvec4 words) {
  [[unroll]] for (int i = 0; i < Width; ++i) Array[place + i] = ws::Stored<T>(ws::bits_of<ws::size<T>>(words, i));
}

template deposit<Width, T, Space:in_words<Array, Word>>
void ws::deposit<Width, T, Space>(int place, uvec4 words) {
  [[unroll]] for (int i = 0; i < Width * ws::size<T> / ws::size<Word>; ++i) {
    Array[place + i] = ws::word_of<Word>(words, i);
  }
}

template deposit<Width, T, Space>
void ws::deposit<Width, T, Space>(uint64_t place, uvec4 words) {
  ws::Pointer<Space, ws::Words<Width, ws::size<T>>>(place).at = ws::Words<Width, ws::size<T>>(words);
}

template load<Width, T, Space>
ws::Vector<T, Width> ws::load<Width, T, Space>(ws::Place<Space> place, bool guard) {
  const uvec4 words = ws::fetch<Width, T, Space>(place, guard);
  ws::Vector<T, Width> vector;
  [[unroll]] for (int i = 0; i < Width; ++i) vector[i] = ws::element_of<T>(words, i);
  return vector;
}

template store<1, T, Space:in_shared<Array>>
void ws::store<1, T, Space>(int place, ws::Value<T> x) { Array[place] = ws::Stored<T>(ws::narrow<T>(x)); }

template store<1, T, Space>
void ws::store<1, T, Space>(uint64_t place, ws::Value<T> x) {
  ws::Pointer<Space, ws::Stored<T>>(place).at = ws::Stored<T>(ws::narrow<T>(x));
}

template store<Width, T, Space:in_shared<Array>>
void ws::store<Width, T, Space>(int place, ws::Vector<T, Width> vector) {
  [[unroll]] for (int i = 0; i < Width; ++i) ws::store<1, T, Space>(place + i, vector[i]);
}

template store<Width, T, Space>
void ws::store<Width, T, Space>(ws::Place<Space> place, ws::Vector<T, Width> vector) {
  uvec4 words = uvec4(0u);
  [[unroll]] for (int i = 0; i < Width; ++i) ws::insert<T>(words, i, vector[i]);
  ws::deposit<Width, T, Space>(place, words);
}

alias word_at<T, in_shared<Array>> = Array[place]
alias word_at<T, Qualifier> = ws::Pointer<coherent, ws::Stored<T>>(place).at
alias combined<sum, T> = ws::add<T>
alias combined<prod, T> = ws::mul<T>
alias combined<max, T> = ws::maximum<T>
alias combined<min, T> = ws::minimum<T>

template atomic<sum, T:int|int64_t, Space>
void ws::atomic<sum, T, Space>(ws::Place<Space> place, T x) { atomicAdd(ws::word_at<T, Space>, ws::Bits<T>(x)); }

template atomic<Reducer, T, Space>
void ws::atomic<Reducer, T, Space>(ws::Place<Space> place, T x) {
  ws::Bits<T> expected, found = 0u;
  do {
    expected = found;
    const T reduced = ws::combined<Reducer, T>(ws::widen<T>(expected), x);
    found = atomicCompSwap(ws::word_at<T, Space>, expected, ws::narrow<T>(reduced));
  } while (found != expected);
}

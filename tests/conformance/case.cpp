#include "conformance/case.h"

#include "ir/support/text.h"

namespace warpsmith::conformance {
namespace {

constexpr int kLanewiseBlock = 128;
constexpr int kExactValues = 1024;
constexpr int kInexactValues = 128;  // fewer, since a recording holds each of these and only a digest of the others

constexpr std::string_view kEntry = R"(
.visible .entry $0(.param .u64 input, .param .u64 output$1) .reqntid $2, 1, 1 $3 {
  .shared .align 1024 .b8 tile[$4];
  .shared .align 8 .b64 barriers[2];
  .reg .pred %p<4>;
  .reg .b16 %h<4>;
  .reg .b32 %r<16>, %t, %lane, %tile, %barrier;
  .reg .b64 %d<8>, %in, %out, %map;
  ld.param.u64 %in, [input]; cvta.to.global.u64 %in, %in;
  ld.param.u64 %out, [output]; cvta.to.global.u64 %out, %out;
  mov.u32 %lane, %tid.x; mov.u32 %t, %ctaid.x; mad.lo.u32 %t, %t, $2, %lane;
  mov.u32 %tile, tile; mov.u32 %barrier, barriers;
  $5
  $6
  ret;
}
)";

/// `move` handles the four bytes at offset `at`, or `wide`, through `word`.
std::string for_each_word(int bytes, std::string_view move) {
  return ptx(R"({ .reg .pred more; .reg .b32 at, step, near, word; .reg .b64 wide, far;
  shl.b32 at, %lane, 2; mov.u32 step, %ntid.x; shl.b32 step, step, 2;
NEXT: setp.lt.u32 more, at, $0; @!more bra DONE;
  cvt.u64.u32 wide, at; add.u32 near, %tile, at; $1
  add.u32 at, at, step; bra NEXT;
DONE: fence.proxy.async; bar.sync 0; }
)",
             bytes, move);
}

std::string lanewise_body(const std::vector<std::string>& kinds, std::string_view operation, int count) {
  const int bits = register_bits(kinds[0]);
  std::string text =
      ptx(".reg .b64 %slot; .reg .b32 %cell; .reg .$0 d;\n", kinds[0] == "pred" ? "pred" : ptx("b$0", bits));
  text += ptx("mad.wide.u32 %slot, %t, $0, %out; mad.lo.u32 %cell, %lane, 16, %tile; mad.wide.u32 %d0, %t, 8, %in;\n",
              bits / 8);
  for (size_t i = 1; i < kinds.size(); ++i) {
    text += ptx(kinds[i] == "pred"
                    ? ".reg .pred $0; ld.global.b32 %r0, [%d0+$2]; and.b32 %r0, %r0, 1; setp.ne.b32 $0, %r0, 0;\n"
                    : ".reg .b$1 $0; ld.global.b$1 $0, [%d0+$2];\n",
                "abce"[i - 1], register_bits(kinds[i]), (i - 1) * count * 8);
  }
  return text + ptx(kinds[0] == "pred" ? "$0\nselp.b32 %r0, 1, 0, d; st.global.b32 [%slot], %r0;"
                                       : "$0\nst.global.b$1 [%slot], d;",
                    operation, bits);
}

std::string with_type(std::string text, const std::string& type) {
  for (size_t at = text.find('T'); at != std::string::npos; at = text.find('T', at + 1)) text.replace(at, 1, type);
  return text;
}

}  // namespace

std::string Case::entry(std::string_view kernel) const {
  std::string parameters;
  for (size_t i = 0; i < maps.size(); ++i) parameters += ptx(", .param .align 64 .b8 map$0[128]", i);
  return functions + ptx(kEntry, kernel, parameters, threads, attributes, shared_bytes,
                         maps.empty() ? "" : "mov.b64 %map, map0; cvta.param.u64 %map, %map;", body);
}

std::string Case::input_bytes() const {
  Random random(hash_text(name));
  return input(random);
}

uint64_t Case::fingerprint() const {
  std::string text = entry("kernel") + input_bytes() + ptx(" $0 $1", blocks, output_bytes);
  for (const Executable::TensorMap& map : maps) {
    text += ptx(" $0 $1 ($2) ($3) ($4) ($5)", name_of(map.dtype), map.swizzle, join(map.sizes), join(map.strides),
                join(map.box), join(map.element_strides));
  }
  return hash_text(text);
}

std::string Case::run(Device& device) const {
  using Buffer = Executable::Buffer;
  const std::string data = input_bytes();
  const auto input_size = static_cast<int64_t>(data.size());
  Executable::Launch launch{.kernel = "kernel",
                            .grid = {static_cast<uint32_t>(blocks), 1, 1},
                            .block = {static_cast<uint32_t>(threads), 1, 1},
                            .arguments = {Buffer{Buffer::Kind::Input}, Buffer{Buffer::Kind::Output}}};
  launch.arguments.insert(launch.arguments.end(), maps.begin(), maps.end());
  Executable executable{
      .sources = {{"case.ptx", std::string(kModuleHead) + entry("kernel"), Executable::Source::Language::Ptx}},
      .inputs = {TensorSpec::contiguous("in", DType::U8, {input_size})},
      .outputs = {TensorSpec::contiguous("out", DType::U8, {output_bytes})},
      .launches = {launch}};
  const auto program = device.load(compile(std::move(executable), device.compile_options()));

  const Memory in = device.allocate(input_size);
  const Memory out = device.allocate(output_bytes);
  device.upload(in.get(), data.data(), input_size);
  device.fill(out.get(), 0xcd, output_bytes);
  program->run(std::array<const void*, 1>{in.get()}, std::array{out.get()}, nullptr, nullptr);
  device.synchronize();
  std::string output(output_bytes, '\0');
  device.download(output.data(), out.get(), output_bytes);
  return output;
}

void add_lanewise(Cases& cases, std::string_view pattern, std::string_view types, std::string_view signature,
                  std::string_view body, Tolerance tolerance) {
  const int count = tolerance.exact() ? kExactValues : kInexactValues;
  for (const std::string& type : words(types.empty() ? "-" : types)) {
    const std::vector<std::string> kinds = words(with_type(std::string(signature), type));
    const auto input = [kinds, count](Random& random) {
      std::string data;
      for (size_t i = 1; i < kinds.size(); ++i) {
        const std::vector<uint64_t> values = operand_values(kinds[i], static_cast<int>(i) - 1, count, random);
        data.append(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(uint64_t));
      }
      return data;
    };
    const std::string plain = ptx("$0 $1;", "$0", std::string_view("d, a, b, c, e").substr(0, 3 * kinds.size() - 2));
    for (const std::string& name : expand(with_type(std::string(pattern), type))) {
      const std::string operation = ptx(body.empty() ? plain : body, name.substr(0, name.find('/')), type);
      cases.push_back({.name = name,
                       .body = lanewise_body(kinds, operation, count),
                       .input = input,
                       .output_bytes = count * register_bits(kinds[0]) / 8,
                       .result = kinds[0],
                       .tolerance = tolerance,
                       .threads = kLanewiseBlock,
                       .blocks = count / kLanewiseBlock,
                       .shared_bytes = kLanewiseBlock * 16});
    }
  }
}

std::vector<std::string> expand(std::string_view pattern) {
  const size_t open = pattern.find('(');
  if (open == std::string_view::npos) return {std::string(pattern)};
  const size_t close = pattern.find(')', open);
  std::vector<std::string> all;
  for (size_t at = open; at < close;) {
    const size_t end = pattern.find_first_of("|)", at + 1);
    for (const std::string& rest : expand(pattern.substr(close + 1)))
      all.push_back(ptx("$0$1$2", pattern.substr(0, open), pattern.substr(at + 1, end - at - 1), rest));
    at = end;
  }
  return all;
}

std::vector<std::string> words(std::string_view text) {
  std::vector<std::string> all;
  for (size_t at = 0; at < text.size(); at += all.back().size() + 1)
    all.emplace_back(text.substr(at, text.find(' ', at) - at));
  return all;
}

std::string substitute(std::string_view text, const std::vector<std::string>& values) {
  std::string result;
  for (size_t at = text.find('$'); at != std::string_view::npos; at = text.find('$')) {
    result.append(text.substr(0, at)).append(values.at(text.at(at + 1) - '0'));
    text.remove_prefix(at + 2);
  }
  return result.append(text);
}

std::string register_list(std::string_view name, int count) {
  std::string text;
  for (int i = 0; i < count; ++i) text += ptx(i == 0 ? "{$0$1" : ", $0$1", name, i);
  return text + "}";
}

std::string stage_input(int bytes) {
  return for_each_word(bytes, "add.u64 far, %in, wide; ld.global.b32 word, [far]; st.shared.b32 [near], word;");
}

std::string copy_input_to_output(int bytes) {
  return for_each_word(
      bytes,
      "add.u64 far, %in, wide; ld.global.b32 word, [far+16]; add.u64 far, %out, wide; st.global.b32 [far], word;");
}

std::string dump_tile(int bytes) {
  return "bar.sync 0;\n" + for_each_word(bytes, ptx("ld.shared.b32 word, [near]; mov.u32 near, %ctaid.x; "
                                                    "mad.wide.u32 far, near, $0, %out; add.u64 far, far, wide; "
                                                    "st.global.b32 [far], word;",
                                                    bytes));
}

std::string make_barrier(int arrivals) {
  return ptx(R"(setp.eq.u32 %p0, %lane, 0; @%p0 mbarrier.init.shared::cta.b64 [%barrier], $0;
  fence.mbarrier_init.release.cluster; fence.proxy.async; barrier.cluster.arrive; barrier.cluster.wait;
)",
             arrivals);
}

std::string wait_for_phase(int parity) {
  return ptx(R"({ .reg .pred done, late; .reg .b32 tries; mov.u32 tries, 0;
AGAIN: mbarrier.test_wait.parity.acquire.cluster.shared::cta.b64 done, [%barrier], $0;
  add.u32 tries, tries, 1; setp.gt.u32 late, tries, 4000000; @late trap; @!done bra AGAIN; }
)",
             parity);
}

}  // namespace warpsmith::conformance

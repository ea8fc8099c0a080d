// A model-written candidate for row_max.py on Vulkan, with one block a row.
// launch: main<<<in0.size(0), 64>>>(in0, out0, in0.size(0), in0.size(1))
#version 460
#extension GL_EXT_buffer_reference : require

layout(buffer_reference, buffer_reference_align = 4) buffer Floats { float at[]; };
layout(binding = 0) uniform Arguments {
  Floats x;
  Floats y;
  uint rows;
  uint columns;
};
layout(local_size_x = 64) in;
shared float partial[64];

float larger(float a, float b) { return a > b || isnan(a) ? a : b; }

void main() {
  // A grid of more than 65,535 blocks is laid out in two dimensions.
  const uint row = gl_WorkGroupID.y * gl_NumWorkGroups.x + gl_WorkGroupID.x;
  if (row >= rows) return;
  const uint first = row * columns, thread = gl_LocalInvocationID.x;
  float largest = x.at[first];
  for (uint j = thread; j < columns; j += 64) largest = larger(largest, x.at[first + j]);
  partial[thread] = largest;
  barrier();
  if (thread > 0) return;
  for (int n = 1; n < 64; ++n) largest = larger(largest, partial[n]);
  y.at[row] = largest;
}

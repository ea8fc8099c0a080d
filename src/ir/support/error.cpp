#include "ir/support/error.h"

namespace warpsmith {

void bug(std::string_view what) { fail<InternalError>("internal error (a bug in warpsmith): {}", what); }

}  // namespace warpsmith

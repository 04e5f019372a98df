// gRPC cannot be used in a process that was forked from one that had used it. Not part of the library's interface.
//
// The child lacks gRPC's threads and shares the parent's sockets, so a call would hang or take the parent's reply.
#pragma once

#include <memory>

namespace aftermath::client {

// Comes before each use of gRPC. Throws in such a child.
void BeginUsingGrpc();

bool IsForkedFromGrpcUser();

// Such a child leaks the object, since its destructor would close calls and connections that are the parent's.
template <class T>
std::shared_ptr<T> OwnUnlessForked(T* object) {
  return {object, [](T* owned) {
            if (!IsForkedFromGrpcUser()) delete owned;
          }};
}

}  // namespace aftermath::client

// Stands in for the functions of libmlx5 that need what the emulated card lacks. Each prints its name and its
// arguments, with what they point to, on a line of the standard output. All else goes to the real library.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <infiniband/mlx5dv.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#undef mlx5dv_create_flow

// Only the dynamic linker calls these, so they leave out the types of the objects that they make up.
#define RECORDED(result, symbol, ...)                     \
  result recorded_##symbol(__VA_ARGS__) __asm__(#symbol); \
  result recorded_##symbol(__VA_ARGS__)
#define FUNCTION (__func__ + strlen("recorded_"))
#define CALL(...) call(FUNCTION, __VA_ARGS__)

struct object {
  union {
    struct ibv_flow flow;
    struct ibv_flow_action action;
    struct mlx5dv_mkey mkey;
    struct mlx5dv_steering_anchor anchor;
  };
  char name[48];
};

static struct object objects[4096];
static size_t object_count;
static int next_failure;

/// Makes the next recorded call fail.
void recorder_fail_next(int code) { next_failure = code; }

/// Never freed, since the programs are short.
__attribute__((format(printf, 1, 2))) static char* text(const char* format, ...) {
  char* result;
  va_list arguments;
  va_start(arguments, format);
  if (vasprintf(&result, format, arguments) < 0) abort();
  va_end(arguments);
  return result;
}

static const char* hex(const void* data, size_t size) {
  const char* result = data == NULL ? "null" : "x";
  for (size_t i = 0; data != NULL && i < size; ++i)
    result = text("%s%02x", result, ((const uint8_t*)data)[i]);
  return result;
}

static const char* name(const void* pointer) {
  const struct object* object = pointer;
  if (object == NULL) return "null";
  return object >= objects && object < objects + object_count ? object->name : "UNKNOWN";
}

static const char* names(struct mlx5dv_dr_action* const* list, size_t count) {
  const char* result = "";
  for (size_t i = 0; i < count; ++i) result = text("%s%s%s", result, i == 0 ? "" : " ", name(list[i]));
  return text("[%s]", result);
}

static const char* device(const struct ibv_context* context) { return context->device->name; }

// The kernel's handles count the objects of a context, so they are the same in each run.
static const char* qp_name(const struct ibv_qp* qp) { return text("qp%u", qp->handle); }
static const char* pd_name(const struct ibv_pd* pd) { return text("pd%u", pd->handle); }

static const char* match(const struct mlx5dv_flow_match_parameters* given) {
  return hex(given->match_buf, given->match_sz);
}

/// Returns 0, or the errno with which the call is to fail.
__attribute__((format(printf, 2, 3))) static int call(const char* function, const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  dprintf(1, "%s(", function);
  vdprintf(1, format, arguments);
  dprintf(1, ")\n");
  va_end(arguments);
  errno = next_failure;
  next_failure = 0;
  return errno;
}

static struct object* make(int failure, const char* kind) {
  if (failure != 0) return NULL;
  if (object_count == sizeof objects / sizeof *objects) abort();
  struct object* object = &objects[object_count++];
  snprintf(object->name, sizeof object->name, "%s%zu", kind, object_count);
  return object;
}

static int destroy(const char* function, struct object* object) {
  const int failure = call(function, "%s", name(object));
  if (failure == 0) strcpy(object->name, "DESTROYED");
  return failure;
}

#define DESTROYER(symbol) \
  RECORDED(int, symbol, void* object) { return destroy(#symbol, object); }

// Verbsmith looks functions up in the library itself, past anything preloaded. Whether the symbol and its
// version exist is still for the real library to say.
void* dlvsym(void* library, const char* symbol, const char* version) {
  void* (*const next)(void*, const char*, const char*) = dlsym(RTLD_NEXT, "dlvsym");
  void* const found = next(library, symbol, version);
  Dl_info self;
  if (found == NULL || strstr(symbol, "mlx5dv_") == NULL || dladdr(objects, &self) == 0) return found;
  void* const own = dlsym(dlopen(self.dli_fname, RTLD_LAZY | RTLD_NOLOAD), symbol);
  return own != NULL ? own : found;
}

// DevX objects, as far as the others refer to them.

RECORDED(void*, mlx5dv_devx_obj_create, struct ibv_context* context, void* in, size_t in_size, void* out,
         size_t out_size) {
  memset(out, 0, out_size);
  return make(CALL("%s, %s, %zu", device(context), hex(in, in_size), out_size), "devx");
}
DESTROYER(mlx5dv_devx_obj_destroy)

#include "record_keys.h"
#include "record_steering.h"

// VFIO. The emulated card is the device that is found.

RECORDED(void*, mlx5dv_get_vfio_device_list, struct mlx5dv_vfio_context_attr* given) {
  const int failure =
      CALL("{%s, flags=%u, comp_mask=%" PRIu64 "}", given->pci_name, given->flags, given->comp_mask);
  return failure != 0 ? NULL : ibv_get_device_list(NULL);
}

RECORDED(int, mlx5dv_vfio_get_events_fd, struct ibv_context* context) {
  const int failure = CALL("%s", device(context));
  return failure != 0 ? -failure : 77;
}

RECORDED(int, mlx5dv_vfio_process_events, struct ibv_context* context) { return CALL("%s", device(context)); }

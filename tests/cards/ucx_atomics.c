// Each of UCX's atomics, on words of 4 and 8 bytes, with the results checked. UCX makes most of them from the
// card's masked atomics. test_ucx.py compiles it.
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <ucp/api/ucp.h>

// The sum carries from byte to byte, which shows a wrong byte order, and out of either size of word.
static const uint64_t first = 0xf1f2f3f4f5f6f7f8, operand = 0x1827364554637281, swapped = 0x0102030405060708;

static ucp_worker_h worker;
static ucp_ep_h endpoint;
static ucp_rkey_h key;
static uint64_t words[2];

static void check(ucs_status_t status) {
  if (status == UCS_OK) return;
  fprintf(stderr, "%s\n", ucs_status_string(status));
  exit(EXIT_FAILURE);
}

static void wait_for(void* request) {
  if (!UCS_PTR_IS_PTR(request)) {
    check(UCS_PTR_STATUS(request));
    return;
  }
  while (ucp_request_check_status(request) == UCS_INPROGRESS) ucp_worker_progress(worker);
  check(ucp_request_check_status(request));
  ucp_request_free(request);
}

static void connect_to_itself(void) {
  ucp_context_h context = NULL;
  check(ucp_init(&(ucp_params_t){.field_mask = UCP_PARAM_FIELD_FEATURES,
                                 .features = UCP_FEATURE_AMO32 | UCP_FEATURE_AMO64},
                 NULL, &context));
  check(ucp_worker_create(context, &(ucp_worker_params_t){0}, &worker));
  ucp_address_t* address = NULL;
  size_t size = 0;
  check(ucp_worker_get_address(worker, &address, &size));
  check(ucp_ep_create(worker,
                      &(ucp_ep_params_t){.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS, .address = address},
                      &endpoint));
  const ucp_mem_map_params_t range = {
      .field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH,
      .address = words,
      .length = sizeof words};
  ucp_mem_h memory = NULL;
  void* packed = NULL;
  check(ucp_mem_map(context, &range, &memory));
  check(ucp_rkey_pack(context, memory, &packed, &size));
  check(ucp_ep_rkey_unpack(endpoint, packed, &key));
}

// The word ends where `words[0]` does, so that `words[1]` shows a carry out of it. The host is little-endian.
static int is_right(ucp_atomic_op_t operation, size_t size, uint64_t value, uint64_t result) {
  const size_t offset = sizeof words[0] - size;
  const unsigned shift = 8 * offset;
  uint64_t reply = swapped;
  words[0] = first << shift;
  words[1] = 0;
  const ucp_request_param_t options = {
      .op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_REPLY_BUFFER,
      .datatype = ucp_dt_make_contig(size),
      .reply_buffer = &reply};
  wait_for(ucp_atomic_op_nbx(endpoint, operation, &value, 1, (uintptr_t)words + offset, key, &options));
  if (reply << shift == first << shift && words[0] == result << shift && words[1] == 0) return 1;
  fprintf(stderr, "operation %d on %zu bytes gave %" PRIx64 " and left %" PRIx64 "\n", operation, size, reply,
          words[0]);
  return 0;
}

int main(void) {
  connect_to_itself();
  int right = 0;
  for (size_t size = sizeof(uint32_t); size <= sizeof(uint64_t); size *= 2) {
    right += is_right(UCP_ATOMIC_OP_ADD, size, operand, first + operand);
    right += is_right(UCP_ATOMIC_OP_AND, size, operand, first & operand);
    right += is_right(UCP_ATOMIC_OP_OR, size, operand, first | operand);
    right += is_right(UCP_ATOMIC_OP_XOR, size, operand, first ^ operand);
    right += is_right(UCP_ATOMIC_OP_SWAP, size, operand, operand);
    right += is_right(UCP_ATOMIC_OP_CSWAP, size, first, swapped);
    right += is_right(UCP_ATOMIC_OP_CSWAP, size, operand, first);
  }
  printf("%d results are right\n", right);
  return EXIT_SUCCESS;
}

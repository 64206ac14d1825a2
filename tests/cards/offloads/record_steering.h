// The part of recorder.c for flow matchers and software steering.

// libibverbs destroys flows and their actions through the table of their context.
static int destroy_flow(struct ibv_flow* flow) { return destroy("ibv_destroy_flow", (struct object*)flow); }

static int destroy_flow_action(struct ibv_flow_action* action) {
  return destroy("ibv_destroy_flow_action", (struct object*)action);
}

static struct ibv_context* taken_over(struct ibv_context* context) {
  verbs_get_ctx(context)->ibv_destroy_flow = destroy_flow;
  verbs_get_ctx(context)->destroy_flow_action = destroy_flow_action;
  return context;
}

static struct object* with_context(struct object* object, struct ibv_context* context) {
  if (object != NULL) object->flow.context = taken_over(context);
  return object;
}

static struct object* flow_action(int failure, struct ibv_context* context) {
  struct object* object = make(failure, "flow_action");
  if (object != NULL) object->action.context = taken_over(context);
  return object;
}

RECORDED(void*, mlx5dv_create_flow_matcher, struct ibv_context* context,
         struct mlx5dv_flow_matcher_attr* given) {
  // Release 44 has padding where the newest has ib_port.
  uint32_t port = 0;
  if ((given->comp_mask & 2) != 0) memcpy(&port, (char*)&given->ft_type + sizeof given->ft_type, sizeof port);
  const int failure = CALL(
      "%s, {type=%u, flags=%u, priority=%u, criteria=%u, %s, comp_mask=%" PRIu64 ", ft_type=%u, ib_port=%u}",
      device(context), given->type, given->flags, given->priority, given->match_criteria_enable,
      match(given->match_mask), given->comp_mask, given->ft_type, port);
  return with_context(make(failure, "matcher"), context);
}
DESTROYER(mlx5dv_destroy_flow_matcher)

/// The newest mlx5dv_flow_action_attr. That of release 44 ends before `offset`.
struct action_attr {
  uint32_t type;
  union {
    void* object;
    uint32_t tag;
  };
  uint32_t offset;
};

static const char* action_text(const struct action_attr* given) {
  switch (given->type) {
    case MLX5DV_FLOW_ACTION_DEST_IBV_QP: return qp_name(given->object);
    case MLX5DV_FLOW_ACTION_TAG: return text("%u", given->tag);
    case MLX5DV_FLOW_ACTION_DEFAULT_MISS + 1: return text("%s+%u", name(given->object), given->offset);
    default: return name(given->object);
  }
}

static void* create_flow(const char* function, struct object* matcher, const void* value, size_t count,
                         const char* actions, size_t size) {
  const char* list = "";
  for (size_t i = 0; i < count; ++i) {
    const struct action_attr* action = (const void*)(actions + i * size);
    list = text("%s%s%u:%s", list, i == 0 ? "" : " ", action->type, action_text(action));
  }
  return with_context(make(call(function, "%s, %s, [%s]", name(matcher), match(value), list), "flow"),
                      matcher->flow.context);
}

RECORDED(void*, mlx5dv_create_flow, void* matcher, void* value, size_t count, void* actions) {
  return create_flow(FUNCTION, matcher, value, count, actions, offsetof(struct action_attr, offset));
}

RECORDED(void*, __mlx5dv_create_flow, void* matcher, void* value, size_t count, void* actions, size_t size) {
  return create_flow(FUNCTION, matcher, value, count, actions, size);
}

RECORDED(void*, mlx5dv_create_flow_action_modify_header, struct ibv_context* context, size_t size,
         void* commands, unsigned table_type) {
  return flow_action(CALL("%s, %s, ft_type=%u", device(context), hex(commands, size), table_type), context);
}

RECORDED(void*, mlx5dv_create_flow_action_packet_reformat, struct ibv_context* context, size_t size,
         void* data, unsigned type, unsigned table_type) {
  return flow_action(CALL("%s, %s, type=%u, ft_type=%u", device(context), hex(data, size), type, table_type),
                     context);
}

RECORDED(void*, mlx5dv_create_steering_anchor, struct ibv_context* context,
         struct mlx5dv_steering_anchor_attr* given) {
  struct object* anchor = make(CALL("%s, {ft_type=%u, priority=%u, comp_mask=%" PRIu64 "}", device(context),
                                    given->ft_type, given->priority, given->comp_mask),
                               "anchor");
  if (anchor != NULL) anchor->anchor.id = 1234;
  return anchor;
}
DESTROYER(mlx5dv_destroy_steering_anchor)

RECORDED(void*, mlx5dv_dr_domain_create, struct ibv_context* context, unsigned type) {
  return make(CALL("%s, %u", device(context), type), "domain");
}
RECORDED(int, mlx5dv_dr_domain_sync, void* domain, uint32_t flags) {
  return CALL("%s, %u", name(domain), flags);
}
RECORDED(void, mlx5dv_dr_domain_allow_duplicate_rules, void* domain, bool allow) {
  CALL("%s, %d", name(domain), allow);
}
RECORDED(void, mlx5dv_dr_domain_set_reclaim_device_memory, void* domain, bool enable) {
  CALL("%s, %d", name(domain), enable);
}
DESTROYER(mlx5dv_dr_domain_destroy)

RECORDED(void*, mlx5dv_dr_table_create, void* domain, uint32_t level) {
  return make(CALL("%s, %u", name(domain), level), "table");
}
DESTROYER(mlx5dv_dr_table_destroy)

RECORDED(void*, mlx5dv_dr_matcher_create, void* table, uint16_t priority, uint8_t criteria, void* mask) {
  return make(CALL("%s, %u, %u, %s", name(table), priority, criteria, match(mask)), "matcher");
}
RECORDED(int, mlx5dv_dr_matcher_set_layout, void* matcher, struct mlx5dv_dr_matcher_layout* given) {
  return CALL("%s, {flags=%u, hint=%u}", name(matcher), given->flags, given->log_num_of_rules_hint);
}
DESTROYER(mlx5dv_dr_matcher_destroy)

RECORDED(void*, mlx5dv_dr_rule_create, void* matcher, void* value, size_t count, void* actions) {
  return make(CALL("%s, %s, %s", name(matcher), match(value), names(actions, count)), "rule");
}
DESTROYER(mlx5dv_dr_rule_destroy)

#define DUMPER(symbol)                              \
  RECORDED(int, symbol, FILE* file, void* object) { \
    fprintf(file, "entries of %s", name(object));   \
    return CALL("%s", name(object));                \
  }
DUMPER(mlx5dv_dump_dr_domain)
DUMPER(mlx5dv_dump_dr_table)
DUMPER(mlx5dv_dump_dr_matcher)
DUMPER(mlx5dv_dump_dr_rule)

#define ACTION(...) return make(CALL(__VA_ARGS__), "action")

RECORDED(void*, mlx5dv_dr_action_create_drop, void) { ACTION("%s", ""); }
RECORDED(void*, mlx5dv_dr_action_create_default_miss, void) { ACTION("%s", ""); }
RECORDED(void*, mlx5dv_dr_action_create_pop_vlan, void) { ACTION("%s", ""); }
RECORDED(void*, mlx5dv_dr_action_create_tag, uint32_t tag) { ACTION("%#x", tag); }
RECORDED(void*, mlx5dv_dr_action_create_dest_ibv_qp, struct ibv_qp* qp) { ACTION("%s", qp_name(qp)); }
RECORDED(void*, mlx5dv_dr_action_create_dest_table, void* table) { ACTION("%s", name(table)); }
RECORDED(void*, mlx5dv_dr_action_create_dest_devx_tir, void* tir) { ACTION("%s", name(tir)); }
RECORDED(void*, mlx5dv_dr_action_create_dest_root_table, void* table, uint16_t priority) {
  ACTION("%s, %u", name(table), priority);
}

#define ACTION_OF_OBJECT_AND_NUMBER(symbol) \
  RECORDED(void*, symbol, void* object, uint32_t number) { ACTION("%s, %#x", name(object), number); }
ACTION_OF_OBJECT_AND_NUMBER(mlx5dv_dr_action_create_flow_counter)
ACTION_OF_OBJECT_AND_NUMBER(mlx5dv_dr_action_create_dest_vport)
ACTION_OF_OBJECT_AND_NUMBER(mlx5dv_dr_action_create_dest_ib_port)
ACTION_OF_OBJECT_AND_NUMBER(mlx5dv_dr_action_create_push_vlan)

RECORDED(void*, mlx5dv_dr_action_create_dest_array, void* domain, size_t count,
         struct mlx5dv_dr_action_dest_attr** given) {
  const char* list = "";
  for (size_t i = 0; i < count; ++i) {
    const struct mlx5dv_dr_action_dest_reformat* pair = given[i]->dest_reformat;
    list = text("%s%s%u:%s", list, i == 0 ? "" : " ", given[i]->type,
                given[i]->type == MLX5DV_DR_ACTION_DEST
                    ? name(given[i]->dest)
                    : text("{reformat=%s, dest=%s}", name(pair->reformat), name(pair->dest)));
  }
  ACTION("%s, [%s]", name(domain), list);
}

RECORDED(void*, mlx5dv_dr_action_create_modify_header, void* domain, uint32_t flags, size_t size,
         void* commands) {
  ACTION("%s, flags=%u, %s", name(domain), flags, hex(commands, size));
}

RECORDED(void*, mlx5dv_dr_action_create_packet_reformat, void* domain, uint32_t flags, unsigned type,
         size_t size, void* data) {
  ACTION("%s, flags=%u, type=%u, %s", name(domain), flags, type, hex(data, size));
}

RECORDED(void*, mlx5dv_dr_action_create_flow_sampler, struct mlx5dv_dr_flow_sampler_attr* given) {
  ACTION("{ratio=%u, %s, %s, %s}", given->sample_ratio, name(given->default_next_table),
         names(given->sample_actions, given->num_sample_actions), hex(&given->action, sizeof given->action));
}

static const char* meter(const struct mlx5dv_dr_flow_meter_attr* given) {
  return text("{%s, active=%u, reg_c_index=%u, %s}", name(given->next_table), given->active,
              given->reg_c_index, hex(given->flow_meter_parameter, given->flow_meter_parameter_sz));
}

RECORDED(void*, mlx5dv_dr_action_create_flow_meter, void* given) { ACTION("%s", meter(given)); }
RECORDED(int, mlx5dv_dr_action_modify_flow_meter, void* action, void* given, uint64_t fields) {
  return CALL("%s, %s, %#" PRIx64, name(action), meter(given), fields);
}

RECORDED(void*, mlx5dv_dr_action_create_aso, void* domain, void* object, uint32_t offset, uint32_t flags,
         uint8_t reg) {
  ACTION("%s, %s, offset=%u, flags=%u, reg_c=%u", name(domain), name(object), offset, flags, reg);
}
RECORDED(int, mlx5dv_dr_action_modify_aso, void* action, uint32_t offset, uint32_t flags, uint8_t reg) {
  return CALL("%s, offset=%u, flags=%u, reg_c=%u", name(action), offset, flags, reg);
}
DESTROYER(mlx5dv_dr_action_destroy)

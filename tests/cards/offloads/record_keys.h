// The part of recorder.c for crypto and signatures.

RECORDED(int, mlx5dv_crypto_login, struct ibv_context* context, struct mlx5dv_crypto_login_attr* given) {
  return CALL("%s, {credential_id=%u, import_kek_id=%u, %s, comp_mask=%" PRIu64 "}", device(context),
              given->credential_id, given->import_kek_id, hex(given->credential, sizeof given->credential),
              given->comp_mask);
}

RECORDED(int, mlx5dv_crypto_login_query_state, struct ibv_context* context,
         enum mlx5dv_crypto_login_state* state) {
  *state = MLX5DV_CRYPTO_LOGIN_STATE_INVALID;
  return CALL("%s", device(context));
}

RECORDED(int, mlx5dv_crypto_logout, struct ibv_context* context) { return CALL("%s", device(context)); }

RECORDED(void*, mlx5dv_crypto_login_create, struct ibv_context* context,
         struct mlx5dv_crypto_login_attr_ex* given) {
  return make(CALL("%s, {credential_id=%u, import_kek_id=%u, %s, comp_mask=%" PRIu64 "}", device(context),
                   given->credential_id, given->import_kek_id, hex(given->credential, given->credential_len),
                   given->comp_mask),
              "login");
}

// Debian's pyverbs passes the struct uninitialised, so its comp_mask is left out.
RECORDED(int, mlx5dv_crypto_login_query, void* login, struct mlx5dv_crypto_login_query_attr* result) {
  result->state = MLX5DV_CRYPTO_LOGIN_STATE_INVALID;
  return CALL("%s", name(login));
}
DESTROYER(mlx5dv_crypto_login_destroy)

RECORDED(void*, mlx5dv_dek_create, struct ibv_context* context, struct mlx5dv_dek_init_attr* given) {
  return make(
      CALL("%s, {key_size=%u, has_keytag=%d, key_purpose=%u, %s, opaque=%s, key=%s, comp_mask=%" PRIu64
           ", %s}",
           device(context), given->key_size, given->has_keytag, given->key_purpose, pd_name(given->pd),
           hex(given->opaque, sizeof given->opaque), hex(given->key, sizeof given->key), given->comp_mask,
           name(given->crypto_login)),
      "dek");
}

RECORDED(int, mlx5dv_dek_query, void* dek, struct mlx5dv_dek_attr* result) {
  result->state = MLX5DV_DEK_STATE_ERROR;
  memcpy(result->opaque, "label\0\0", sizeof result->opaque);
  return CALL("%s, {comp_mask=%" PRIu64 "}", name(dek), result->comp_mask);
}
DESTROYER(mlx5dv_dek_destroy)

RECORDED(void*, mlx5dv_create_mkey, struct mlx5dv_mkey_init_attr* given) {
  struct object* key = make(CALL("{%s, create_flags=%u, max_entries=%u}", pd_name(given->pd),
                                 given->create_flags, given->max_entries),
                            "mkey");
  if (key != NULL) key->mkey.lkey = key->mkey.rkey = 0x4200;
  return key;
}
DESTROYER(mlx5dv_destroy_mkey)

RECORDED(int, _mlx5dv_mkey_check, void* key, struct mlx5dv_mkey_err* result, size_t size) {
  *result = (struct mlx5dv_mkey_err){MLX5DV_MKEY_SIG_BLOCK_BAD_REFTAG, {.sig = {11, 22, 33}}};
  return CALL("%s, %zu", name(key), size);
}

/// A QP's requests are called through its own struct.
struct builder {
  struct mlx5dv_qp_ex functions;
  struct ibv_qp_ex* qp;
};

static const char* builder_name(struct mlx5dv_qp_ex* builder) {
  return qp_name(&((struct builder*)builder)->qp->qp_base);
}

static void configure(struct mlx5dv_qp_ex* builder, struct mlx5dv_mkey* key, uint8_t setters,
                      struct mlx5dv_mkey_conf_attr* given) {
  const struct ibv_qp_ex* qp = ((struct builder*)builder)->qp;
  call("mlx5dv_wr_mkey_configure",
       "%s{wr_id=%" PRIu64 ", wr_flags=%u}, %s, %u, {conf_flags=%u, comp_mask=%" PRIu64 "}",
       builder_name(builder), qp->wr_id, qp->wr_flags, name(key), setters, given->conf_flags,
       given->comp_mask);
}

static const char* domain(const struct mlx5dv_sig_block_domain* given) {
  if (given == NULL) return "null";
  const struct mlx5dv_sig_t10dif* dif = given->sig.dif;
  const struct mlx5dv_sig_crc* crc = given->sig.crc;
  const char* signature = given->sig_type == MLX5DV_SIG_TYPE_CRC
                              ? text("crc={type=%u, seed=%#" PRIx64 "}", crc->type, crc->seed)
                              : text("dif={bg_type=%u, bg=%#x, app_tag=%#x, ref_tag=%#x, flags=%u}",
                                     dif->bg_type, dif->bg, dif->app_tag, dif->ref_tag, dif->flags);
  return text("{%s, block_size=%u, comp_mask=%" PRIu64 "}", signature, given->block_size, given->comp_mask);
}

static void set_signature(struct mlx5dv_qp_ex* builder, const struct mlx5dv_sig_block_attr* given) {
  call("mlx5dv_wr_set_mkey_sig_block",
       "%s, {mem=%s, wire=%s, flags=%u, check_mask=%#x, copy_mask=%#x, comp_mask=%" PRIu64 "}",
       builder_name(builder), domain(given->mem), domain(given->wire), given->flags, given->check_mask,
       given->copy_mask, given->comp_mask);
}

static void set_crypto(struct mlx5dv_qp_ex* builder, const struct mlx5dv_crypto_attr* given) {
  call("mlx5dv_wr_set_mkey_crypto",
       "%s, {standard=%u, encrypt_on_tx=%d, order=%u, data_unit_size=%u, tweak=%s, %s, keytag=%s, "
       "comp_mask=%" PRIu64 "}",
       builder_name(builder), given->crypto_standard, given->encrypt_on_tx, given->signature_crypto_order,
       given->data_unit_size, hex(given->initial_tweak, sizeof given->initial_tweak), name(given->dek),
       hex(given->keytag, sizeof given->keytag), given->comp_mask);
}

// Only a cast in libmlx5, so how often it is called does not matter.
RECORDED(void*, mlx5dv_qp_ex_from_ibv_qp_ex, struct ibv_qp_ex* qp) {
  struct builder* builder = malloc(sizeof *builder);
  *builder = (struct builder){{.wr_mkey_configure = configure,
                               .wr_set_mkey_sig_block = set_signature,
                               .wr_set_mkey_crypto = set_crypto},
                              qp};
  return builder;
}

RECORDED(int, mlx5dv_qp_cancel_posted_send_wrs, struct mlx5dv_qp_ex* builder, uint64_t id) {
  const int failure = CALL("%s, %" PRIu64, builder_name(builder), id);
  return failure != 0 ? -failure : 3;
}

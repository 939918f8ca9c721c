/* Elements are encoded with libmnl, because libnftnl would allocate an object for each. */
#include "dataplane/elements.h"

#include <libnftnl/udata.h>

static void put_fields(struct nlmsghdr *message, uint16_t type, const enum field *fields,
                       const struct set_key *key, enum family family) {
    uint8_t packed[NFT_DATA_VALUE_MAXLEN] = {}, *cursor = packed;
    for (; *fields; cursor += MNL_ALIGN(get_field_width(*fields, family)), fields++) {
        const struct address *address =
            *fields == FIELD_SOURCE ? &key->source : &key->frontend.address;
        if (*fields == FIELD_PROTOCOL)
            *cursor = (uint8_t)key->frontend.protocol;
        else if (*fields == FIELD_PORT)
            memcpy(cursor, &(uint16_t){htons(key->frontend.port)}, sizeof(uint16_t));
        else if (*fields == FIELD_SOURCE_PORT)
            memcpy(cursor, &(uint16_t){htons(key->source_port)}, sizeof(uint16_t));
        else if (*fields == FIELD_SLOT)
            memcpy(cursor, &key->slot, sizeof(key->slot));
        else
            memcpy(cursor, address_get_wire_bytes(address, family), family_get_width(family));
    }
    set_put_value(message, type, packed, (size_t)(cursor - packed));
}

static bool parse_fields(const struct nlattr *nest, const enum field *fields, enum family family,
                         struct set_key *key) {
    const struct nlattr *value = netlink_get_nested(nest, NFTA_DATA_VALUE);
    if (!value || mnl_attr_get_payload_len(value) != get_fields_width(fields, family))
        return false;
    *key = (struct set_key){.frontend.address = address_make_any(family)};
    const uint8_t *cursor = mnl_attr_get_payload(value);
    for (; *fields; cursor += MNL_ALIGN(get_field_width(*fields, family)), fields++) {
        if (*fields == FIELD_PROTOCOL)
            key->frontend.protocol = *cursor;
        else if (*fields == FIELD_PORT)
            key->frontend.port = (uint16_t)(cursor[0] << 8 | cursor[1]);
        else if (*fields == FIELD_SLOT)
            memcpy(&key->slot, cursor, sizeof(key->slot));
        else if (*fields == FIELD_SOURCE)
            key->source = address_from_wire(family, cursor);
        else
            key->frontend.address = address_from_wire(family, cursor);
    }
    return true;
}

static void put_verdict(struct nlmsghdr *message, const char *chain) {
    struct nlattr *data = mnl_attr_nest_start(message, NFTA_SET_ELEM_DATA);
    struct nlattr *verdict = mnl_attr_nest_start(message, NFTA_DATA_VERDICT);
    mnl_attr_put_u32(message, NFTA_VERDICT_CODE, htonl(chain ? (uint32_t)NFT_GOTO : NF_DROP));
    if (chain)
        mnl_attr_put_strz(message, NFTA_VERDICT_CHAIN, chain);
    mnl_attr_nest_end(message, verdict);
    mnl_attr_nest_end(message, data);
}

static void put_comment(struct nlmsghdr *message, const char *comment) {
    struct nftnl_udata_buf *user_data =
        check_allocation(nftnl_udata_buf_alloc(NFT_USERDATA_MAXLEN));
    nftnl_udata_put_strz(user_data, NFTNL_UDATA_SET_ELEM_COMMENT, comment);
    mnl_attr_put(message, NFTA_SET_ELEM_USERDATA, nftnl_udata_buf_len(user_data),
                 nftnl_udata_buf_data(user_data));
    nftnl_udata_buf_free(user_data);
}

/* Without an `element`, it removes the key. */
static void put_element(struct batch *batch, enum set set, const struct set_key *key,
                        const struct element *element) {
    const struct set_schema *schema = &set_schemas[set];
    enum section section = (element ? SECTION_ADDITIONS : SECTION_REMOVALS) + set;
    struct nlmsghdr *message = batch_begin_element(
        batch, section, element ? NFT_MSG_NEWSETELEM : NFT_MSG_DELSETELEM, schema->name);
    struct nlattr *nest = mnl_attr_nest_start(message, NFTA_LIST_ELEM);
    put_fields(message, NFTA_SET_ELEM_KEY, schema->key, key, batch->family);
    if (element && schema->value == VALUE_VERDICT)
        put_verdict(message, element->chain);
    if (element && schema->value == VALUE_BACKEND) {
        struct set_key backend = {
            .frontend = {.address = *element->backend, .port = element->backend_port}};
        put_fields(message, NFTA_SET_ELEM_DATA, backend_fields, &backend, batch->family);
    }
    if (element && element->comment)
        put_comment(message, element->comment);
    mnl_attr_nest_end(message, nest);
    batch_end(batch, section);
}

void element_add(struct batch *batch, enum set set, const struct element *element) {
    put_element(batch, set, &element->key, element);
}

void element_remove(struct batch *batch, enum set set, const struct set_key *key) {
    put_element(batch, set, key, nullptr);
}

static struct nlmsghdr *build_request(struct request *request, enum family family,
                                      const char *table, enum set set, uint16_t flags) {
    struct nlmsghdr *message = netlink_put_header(request, NFNL_SUBSYS_NFTABLES, NFT_MSG_GETSETELEM,
                                                  family_get_number(family), flags);
    mnl_attr_put_strz(message, NFTA_SET_ELEM_LIST_TABLE, table);
    mnl_attr_put_strz(message, NFTA_SET_ELEM_LIST_SET, set_schemas[set].name);
    return message;
}

struct nlmsghdr *elements_build_dump_request(struct request *request, enum family family,
                                             enum set set) {
    return build_request(request, family, TABLE_NAME, set, NLM_F_DUMP);
}

struct nlmsghdr *element_build_get_request(struct request *request, enum family family,
                                           const char *table, enum set set,
                                           const struct set_key *key) {
    struct nlmsghdr *message = build_request(request, family, table, set, NLM_F_ACK);
    struct nlattr *list = mnl_attr_nest_start(message, NFTA_SET_ELEM_LIST_ELEMENTS);
    struct nlattr *element = mnl_attr_nest_start(message, NFTA_LIST_ELEM);
    put_fields(message, NFTA_SET_ELEM_KEY, set_schemas[set].key, key, family);
    mnl_attr_nest_end(message, element);
    mnl_attr_nest_end(message, list);
    return message;
}

void elements_visit(const struct nlmsghdr *message, enum family family, enum set set,
                    void (*visit)(void *context, const struct element *element), void *context) {
    const struct nlattr *list = netlink_get_attribute(message, NFTA_SET_ELEM_LIST_ELEMENTS), *nest;
    if (!list)
        return;
    mnl_attr_for_each_nested(nest, list) {
        struct set_key backend = {};
        struct element element = {.backend = &backend.frontend.address};
        if (!parse_fields(netlink_get_nested(nest, NFTA_SET_ELEM_KEY), set_schemas[set].key, family,
                          &element.key))
            continue;
        if (parse_fields(netlink_get_nested(nest, NFTA_SET_ELEM_DATA), backend_fields, family,
                         &backend))
            element.backend_port = backend.frontend.port;
        visit(context, &element);
    }
}

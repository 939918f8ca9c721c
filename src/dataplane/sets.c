#include "dataplane/sets.h"

#include "cluster/objects.h"

#include <libnftnl/set.h>
#include <libnftnl/udata.h>

#define FRONTEND FIELD_DESTINATION, FIELD_PROTOCOL, FIELD_PORT
#define NODE_PORT FIELD_PROTOCOL, FIELD_PORT

#define BACKEND_MAP(map_name)                                                                      \
    {.name = map_name, .key = {FRONTEND, FIELD_SLOT}, .value = VALUE_BACKEND}
#define SHARD(name)                                                                                \
    BACKEND_MAP(name "a"), BACKEND_MAP(name "b"), BACKEND_MAP(name "c"), BACKEND_MAP(name "d")

/* An expired element counts until the kernel collects it. */
constexpr uint32_t FLAG_CAPACITY = 16;

const struct set_schema set_schemas[SET_COUNT] = {
    [SET_SERVICES] = {.name = "services", .key = {FRONTEND}, .value = VALUE_VERDICT},
    [SET_BACKENDS] = BACKEND_MAP("backends"),
    [SET_NODE_PORTS] = {.name = "node-ports", .key = {NODE_PORT}, .value = VALUE_VERDICT},
    [SET_NODE_PORT_BACKENDS] = {.name = "node-port-backends",
                                .key = {NODE_PORT, FIELD_SLOT},
                                .value = VALUE_BACKEND},
    [SET_CLUSTER_IPS] = {.name = "cluster-ips", .key = {FIELD_DESTINATION}, .value = VALUE_NONE},
    [SET_HAIRPINS] = {.name = "hairpins",
                      .key = {FIELD_SOURCE, FIELD_DESTINATION},
                      .value = VALUE_NONE},
    [SET_AFFINITY_SERVICES] = {.name = "sticky-services",
                               .key = {FRONTEND},
                               .value = VALUE_VERDICT},
    [SET_AFFINITY_NODE_PORTS] = {.name = "sticky-node-ports",
                                 .key = {NODE_PORT},
                                 .value = VALUE_VERDICT},
    [SET_AFFINITY_ENTRIES] = {.name = "ties",
                              .key = {FIELD_SOURCE, FRONTEND},
                              .value = VALUE_BACKEND,
                              .filled_by_packets = true,
                              .survives_rewrite = true,
                              .capacity = AFFINITY_CAPACITY},
    [SET_AFFINITY_BACKENDS] = {.name = "affinity-backends",
                               .key = {FIELD_DESTINATION},
                               .value = VALUE_NONE,
                               .is_temporary = true},
    [SET_MISSED] = {.name = "missed",
                    .key = {FRONTEND},
                    .value = VALUE_NONE,
                    .filled_by_packets = true},
    [SET_HEARTBEAT] = {.name = "heartbeat",
                       .key = {FIELD_ETHER_TYPE},
                       .value = VALUE_NONE,
                       .filled_by_packets = true,
                       .survives_rewrite = true,
                       .capacity = FLAG_CAPACITY},
    [SET_DEFERRED] = {.name = "deferred",
                      .key = {FIELD_SOURCE, FIELD_SOURCE_PORT, FRONTEND},
                      .value = VALUE_NONE,
                      .filled_by_packets = true},
    [SET_FOREIGN_DNAT] = {.name = "foreign-dnat",
                          .key = {FIELD_DESTINATION},
                          .value = VALUE_NONE,
                          .filled_by_packets = true,
                          .capacity = 1},
    [SET_SUPERSEDED] = {.name = "superseded",
                        .key = {FIELD_ETHER_TYPE},
                        .value = VALUE_NONE,
                        .filled_by_packets = true,
                        .capacity = FLAG_CAPACITY},
    [SET_WATCHED_BACKENDS] = {.name = "watched-backends",
                              .key = {FIELD_SOURCE, FIELD_SOURCE_PORT},
                              .value = VALUE_NONE,
                              .is_temporary = true},
    [SET_LAST_PAYLOADS] = {.name = "last-payloads",
                           .key = {FIELD_SOURCE, FIELD_SOURCE_PORT, FIELD_DESTINATION, FIELD_PORT},
                           .value = VALUE_NONE,
                           .filled_by_packets = true,
                           .is_temporary = true,
                           .capacity = ACTIVITY_CAPACITY},
    [SET_LARGE_BACKENDS] = SHARD("large-0"),
    SHARD("large-1"),
    SHARD("large-2"),
    SHARD("large-3"),
};

const enum field backend_fields[] = {FIELD_DESTINATION, FIELD_PORT, FIELD_END};

/* The kernel only stores these numbers. They are nft's own, and tell it how to print a set. */
enum nft_datatype {
    INTEGER = 4,
    IPV4_ADDRESS = 7,
    IPV6_ADDRESS = 8,
    ETHER_TYPE = 10,
    PROTOCOL = 12,
    SERVICE = 13
};
enum nft_expression { PAYLOAD = 7, META = 9, CONCATENATION = 13, NUMBER_GENERATOR = 23 };
enum nft_header { TRANSPORT_HEADER = 11, IPV4_HEADER = 12, IPV6_HEADER = 13 };
enum nft_header_field { TRANSPORT_PORT = 2, IPV6_DESTINATION = 9, IPV4_DESTINATION = 12 };
constexpr int NFT_DATATYPE_BITS = 6;
constexpr int NFT_HOST_ORDER = 1;
constexpr int RULESET_ID_ATTRIBUTE = 0x7a;

uint32_t get_fields_width(const enum field *fields, enum family family) {
    if (!fields[1])
        return (uint32_t)get_field_width(*fields, family);
    uint32_t width = 0;
    for (; *fields; fields++)
        width += (uint32_t)MNL_ALIGN(get_field_width(*fields, family));
    return width;
}

static uint32_t get_fields_datatype(const enum field *fields, enum family family) {
    static const uint32_t datatypes[] = {[FIELD_PROTOCOL] = PROTOCOL,
                                         [FIELD_PORT] = SERVICE,
                                         [FIELD_SOURCE_PORT] = SERVICE,
                                         [FIELD_ETHER_TYPE] = ETHER_TYPE,
                                         [FIELD_SLOT] = INTEGER};
    uint32_t datatype = 0, address = family == IPV4 ? IPV4_ADDRESS : IPV6_ADDRESS;
    for (; *fields; fields++)
        datatype =
            datatype << NFT_DATATYPE_BITS | (datatypes[*fields] ? datatypes[*fields] : address);
    return datatype;
}

static void describe_field(struct nftnl_udata_buf *user_data, enum field field,
                           enum family family) {
    const struct {
        uint32_t expression, count, arguments[3];
    } descriptions[] = {
        [FIELD_DESTINATION] = {.expression = PAYLOAD,
                               .count = 2,
                               .arguments = {family == IPV4 ? IPV4_HEADER : IPV6_HEADER,
                                             family == IPV4 ? IPV4_DESTINATION : IPV6_DESTINATION}},
        [FIELD_PROTOCOL] = {.expression = META, .count = 1, .arguments = {NFT_META_L4PROTO}},
        [FIELD_PORT] = {.expression = PAYLOAD,
                        .count = 2,
                        .arguments = {TRANSPORT_HEADER, TRANSPORT_PORT}},
        [FIELD_SLOT] = {.expression = NUMBER_GENERATOR,
                        .count = 3,
                        .arguments = {NFT_NG_RANDOM, 1, 0}},
    };
    nftnl_udata_put_u32(user_data, NFTNL_UDATA_SET_TYPEOF_EXPR, descriptions[field].expression);
    struct nftnl_udata *arguments = nftnl_udata_nest_start(user_data, NFTNL_UDATA_SET_TYPEOF_DATA);
    for (uint32_t i = 0; i < descriptions[field].count; i++)
        nftnl_udata_put_u32(user_data, i, descriptions[field].arguments[i]);
    nftnl_udata_nest_end(user_data, arguments);
}

/* nft's `typeof`. A slot has no datatype of fixed width, so nft cannot print it without this. */
static void describe_fields(struct nftnl_udata_buf *user_data, uint8_t attribute,
                            const enum field *fields, enum family family) {
    struct nftnl_udata *concatenation = nftnl_udata_nest_start(user_data, attribute);
    nftnl_udata_put_u32(user_data, NFTNL_UDATA_SET_TYPEOF_EXPR, CONCATENATION);
    struct nftnl_udata *parts = nftnl_udata_nest_start(user_data, NFTNL_UDATA_SET_TYPEOF_DATA);
    for (uint8_t i = 0; fields[i]; i++) {
        struct nftnl_udata *part = nftnl_udata_nest_start(user_data, i);
        describe_field(user_data, fields[i], family);
        nftnl_udata_nest_end(user_data, part);
    }
    nftnl_udata_nest_end(user_data, parts);
    nftnl_udata_nest_end(user_data, concatenation);
}

static uint32_t put_declaration(struct batch *batch, enum section section, struct nftnl_set *set,
                                struct nftnl_udata_buf *user_data) {
    nftnl_set_set_str(set, NFTNL_SET_TABLE, batch->table);
    batch->set_ids++;
    nftnl_set_set_u32(set, NFTNL_SET_ID, batch->set_ids + (uint32_t)batch->family * (1U << 30));
    if (nftnl_udata_buf_len(user_data))
        nftnl_set_set_data(set, NFTNL_SET_USERDATA, nftnl_udata_buf_data(user_data),
                           nftnl_udata_buf_len(user_data));
    nftnl_set_nlmsg_build_payload(batch_begin(batch, section, NFT_MSG_NEWSET, NLM_F_CREATE), set);
    batch_end(batch, section);
    uint32_t id = nftnl_set_get_u32(set, NFTNL_SET_ID);
    nftnl_set_free(set);
    nftnl_udata_buf_free(user_data);
    return id;
}

void set_declare(struct batch *batch, enum set set, uint32_t capacity, uint64_t ruleset_id) {
    const struct set_schema *schema = &set_schemas[set];
    enum family family = batch->family;
    struct nftnl_set *declaration = check_allocation(nftnl_set_alloc());
    struct nftnl_udata_buf *user_data =
        check_allocation(nftnl_udata_buf_alloc(NFT_USERDATA_MAXLEN));
    uint32_t flags = schema->value == VALUE_NONE ? 0 : NFT_SET_MAP;
    nftnl_set_set_str(declaration, NFTNL_SET_NAME, schema->name);
    nftnl_set_set_u32(declaration, NFTNL_SET_FLAGS,
                      schema->filled_by_packets ? flags | NFT_SET_EVAL | NFT_SET_TIMEOUT : flags);
    nftnl_set_set_u32(declaration, NFTNL_SET_KEY_TYPE, get_fields_datatype(schema->key, family));
    nftnl_set_set_u32(declaration, NFTNL_SET_KEY_LEN, get_fields_width(schema->key, family));
    nftnl_set_set_u32(declaration, NFTNL_SET_DESC_SIZE, capacity);
    if (schema->value == VALUE_VERDICT)
        nftnl_set_set_u32(declaration, NFTNL_SET_DATA_TYPE, NFT_DATA_VERDICT);
    if (schema->value == VALUE_BACKEND) {
        nftnl_set_set_u32(declaration, NFTNL_SET_DATA_TYPE,
                          get_fields_datatype(backend_fields, family));
        nftnl_set_set_u32(declaration, NFTNL_SET_DATA_LEN,
                          get_fields_width(backend_fields, family));
    }
    if (schema->value == VALUE_BACKEND && !schema->filled_by_packets) {
        describe_fields(user_data, NFTNL_UDATA_SET_KEY_TYPEOF, schema->key, family);
        describe_fields(user_data, NFTNL_UDATA_SET_DATA_TYPEOF, backend_fields, family);
    }
    if (ruleset_id)
        nftnl_udata_put(user_data, RULESET_ID_ATTRIBUTE, sizeof(ruleset_id), &ruleset_id);
    put_declaration(batch, SECTION_DECLARATIONS, declaration, user_data);
}

static int find_ruleset_id(const struct nftnl_udata *attribute, void *ruleset_id) {
    if (nftnl_udata_type(attribute) == RULESET_ID_ATTRIBUTE &&
        nftnl_udata_len(attribute) == sizeof(uint64_t))
        memcpy(ruleset_id, nftnl_udata_get(attribute), sizeof(uint64_t));
    return 0;
}

uint64_t set_get_ruleset_id(const struct nlmsghdr *message) {
    const struct nlattr *user_data = netlink_get_attribute(message, NFTA_SET_USERDATA);
    uint64_t ruleset_id = 0;
    if (user_data)
        nftnl_udata_parse(mnl_attr_get_payload(user_data), mnl_attr_get_payload_len(user_data),
                          find_ruleset_id, &ruleset_id);
    return ruleset_id;
}

void set_put_value(struct nlmsghdr *message, uint16_t type, const void *value, size_t size) {
    struct nlattr *nest = mnl_attr_nest_start(message, type);
    mnl_attr_put(message, NFTA_DATA_VALUE, size, value);
    mnl_attr_nest_end(message, nest);
}

uint32_t set_declare_port_protocols(struct batch *batch) {
    struct nftnl_set *declaration = check_allocation(nftnl_set_alloc());
    struct nftnl_udata_buf *user_data =
        check_allocation(nftnl_udata_buf_alloc(NFT_USERDATA_MAXLEN));
    nftnl_set_set_str(declaration, NFTNL_SET_NAME, ANONYMOUS_SET);
    nftnl_set_set_u32(declaration, NFTNL_SET_FLAGS, NFT_SET_ANONYMOUS | NFT_SET_CONSTANT);
    nftnl_set_set_u32(declaration, NFTNL_SET_KEY_TYPE, PROTOCOL);
    nftnl_set_set_u32(declaration, NFTNL_SET_KEY_LEN, 1);
    nftnl_set_set_u32(declaration, NFTNL_SET_DESC_SIZE, PORT_PROTOCOL_COUNT);
    nftnl_udata_put_u32(user_data, NFTNL_UDATA_SET_KEYBYTEORDER, NFT_HOST_ORDER);
    uint32_t id = put_declaration(batch, batch->rules, declaration, user_data);

    struct nlmsghdr *message = batch_begin(batch, batch->rules, NFT_MSG_NEWSETELEM, NLM_F_CREATE);
    mnl_attr_put_strz(message, NFTA_SET_ELEM_LIST_TABLE, batch->table);
    mnl_attr_put_strz(message, NFTA_SET_ELEM_LIST_SET, ANONYMOUS_SET);
    mnl_attr_put_u32(message, NFTA_SET_ELEM_LIST_SET_ID, htonl(id));
    struct nlattr *list = mnl_attr_nest_start(message, NFTA_SET_ELEM_LIST_ELEMENTS);
    FOR_EACH_IN(protocol, port_protocols, PORT_PROTOCOL_COUNT) {
        struct nlattr *element = mnl_attr_nest_start(message, NFTA_LIST_ELEM);
        set_put_value(message, NFTA_SET_ELEM_KEY, protocol, sizeof(*protocol));
        mnl_attr_nest_end(message, element);
    }
    mnl_attr_nest_end(message, list);
    batch_end(batch, batch->rules);
    return id;
}

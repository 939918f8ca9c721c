#include "marking/mark_cleanup.h"

#include "kube/listing.h"
#include "marking/mark_write.h"

constexpr int PASS_LIMIT = 10;

/* Whether `status` means that the slice has changed since it was listed. */
static bool is_conflict(int status) {
    return status == 404 || status == 409 || status == 422;
}

static void free_cluster(struct cluster **cluster) {
    cluster_free(*cluster);
}

int marks_remove_all(struct api *api, struct error *error) {
    int restored_count = 0;
    for (int pass = 0; pass < PASS_LIMIT; pass++) {
        AUTO(free_cluster) struct cluster *cluster = cluster_new(nullptr);
        cluster->keeps_headless = true;
        if (!api_succeeded(listing_fetch(api, cluster, KIND_BIT(KIND_SLICE), nullptr, error)))
            return -EIO;
        bool has_conflict = false;
        FOR_EACH_OBJECT(slice, slice, cluster, KIND_SLICE) {
            if (!slice->details->annotations.until)
                continue;
            AUTO(api_write_release) struct api_write write;
            mark_write_init(&write, slice, &(struct mark_annotations){});
            int status = api_call(api, "PATCH", write.path, write.body, nullptr, error);
            if (api_succeeded(status))
                restored_count++;
            else if (is_conflict(status))
                has_conflict = true;
            else
                return -EIO;
        }
        if (!has_conflict)
            return restored_count;
    }
    return -EAGAIN;
}

# Which words become tags. Within each trial, the `tags` job chooses its own space.* settings on validation.
#   vqa-ray tune tags tags data.format=coco data.annotations=… data.media=…
tags.per_item: [all, 10, 5]
tags.weighted: [true, false]
space.pca: [1024, 256]

# What each stream adds to vqa-multiple-choice, after the ablation of ishratbushra/VisualQuestionAnsweringProject.
# On data that gives no captions, name a captions.generator, or the variants with captions have none.
#   vqa-ray tune vqa-multiple-choice vqa-streams data.format=vqa data.annotations=… data.media=…
variants:
  question: {use: {scene: false, objects: false, captions: false}, counting.per_image: 0}
  and scene: {use: {scene: true, objects: false, captions: false}, counting.per_image: 0}
  and objects: {use: {scene: true, objects: true, captions: false}, counting.per_image: 0}
  and captions: {use: {scene: true, objects: true, captions: true}, counting.per_image: 0}
  and counting questions: {use: {scene: true, objects: true, captions: true}, counting.per_image: 1}

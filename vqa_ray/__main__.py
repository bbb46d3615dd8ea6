from vqa_ray.cli import main

main()

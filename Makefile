PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: install spacy-model programs demo test test-slow lint docs bench bench-gpu bench-captions bench-serving bench-vqa bench-tags bench-scale bench-sweep

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@

# For the tests of the relations mask. Where GitHub can be reached, `python -m spacy download` does as well.
spacy-model: install
	micromamba create --yes --quiet --prefix $(abspath $(VENV))/spacy-model --channel conda-forge --no-deps \
		spacy-model-en_core_web_sm=3.8.0
	echo $(abspath $(VENV))/spacy-model > "$$($(BIN)/python -c 'import site; print(site.getsitepackages()[0])')/spacy-model.pth"

# The tests' browser, and their reference for pictures. On Debian and as root; any on the PATH do as well.
programs:
	(command -v chromium && command -v ffmpeg) || \
		(apt-get update -qq && apt-get install -qq --no-install-recommends chromium ffmpeg)

docs: install
	$(BIN)/python docs/write_jobs.py

demo: install
	$(BIN)/vqa-ray demo

test: install
	$(BIN)/pytest -m "not slow" --numprocesses 2 --dist loadfile --no-loadscope-reorder

test-slow: install
	$(BIN)/pytest -m slow

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The peers that only `bench` needs. Daft wants an older pyarrow than ours, so it stands apart.
$(VENV)/.peers: $(VENV)/.installed
	$(BIN)/python -m pip install --quiet "torchcodec~=1.0"
	$(BIN)/python -m pip install --quiet --upgrade --target $(VENV)/daft "daft~=0.7.26"
	touch $@

# CLIPS and PHOTOS are folders, ANNOTATIONS is in MSR-VTT's layout, and DATA is the three data.* overrides of some
# captioned clips. ONLY names some of the paths.
bench: $(VENV)/.peers
	$(BIN)/python -m benchmarks $(ONLY) $(if $(CLIPS),--clips "$(CLIPS)") $(if $(PHOTOS),--photos "$(PHOTOS)") \
		$(if $(ANNOTATIONS),--annotations "$(ANNOTATIONS)") $(if $(DATA),--data $(DATA))

bench-gpu: install
	$(BIN)/python -m benchmarks encoding caption_training generation

bench-captions: install
	$(BIN)/python -m benchmarks.selection "$(CLIPS)"
	$(BIN)/python -m benchmarks.metrics "$(ANNOTATIONS)"

# QUESTIONS is in VQA's layout, and GQA is a file of GQA questions.
bench-vqa: install
	$(BIN)/python -m benchmarks.lstm "$(QUESTIONS)"
	$(BIN)/python -m benchmarks.annotations --gqa "$(GQA)"

# IMAGES and CLIPS are folders. VQA_RAY_WORKSPACE needs each task's champion, and vqa/1 and vqa/2 for the soak.
bench-serving: install
	$(BIN)/python -m benchmarks.serving "$(IMAGES)" "$(QUESTIONS)" "$(CLIPS)"
	$(BIN)/python -m benchmarks.soak "$(IMAGES)" "$(CLIPS)"

bench-tags: install
	$(BIN)/python -m benchmarks.tags

bench-scale: install
	$(BIN)/python -m benchmarks.scale
	$(BIN)/python -m benchmarks.feeding "$(CLIPS)"

# DATA is the three data.* overrides of some captioned clips.
bench-sweep: install
	$(BIN)/python -m benchmarks.sweep caption training $(DATA) model.width=96 model.feed_forward=256 \
		train.captions_per_video=10 decode.method=greedy train.batch_size=32,100 model.label_smoothing=0,0.1 \
		model.dropout=0.1 train.warmup_steps=35,70,140

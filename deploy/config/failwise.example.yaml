# Copy this to failwise.yaml. Edits apply while failwise runs. Every key is in docs/configuration.md.
# Keep keys out of this file: ${NAME} reads the environment, and FAILWISE_API_KEYS holds the clients' keys.
backends:
  studio:
    url: http://studio.local:8000
    # api_key: ${OMLX_KEY}
  mini:
    url: http://mini.local:8080
models:
  coder:
    targets: [studio/Qwen3-Coder-30B, mini/qwen3-coder]
    fallbacks: [mini/qwen3-4b]

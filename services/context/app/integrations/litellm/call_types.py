"""What each of LiteLLM's call types is to us. One that is not listed may generate text."""

COMPACT = "acompact_responses"
API_OF_CALL = {
    COMPACT: "openai_responses",
    "acompletion": "openai_chat",
    "aresponses": "openai_responses",
    "anthropic_messages": "anthropic_messages",
    "aanthropic_messages": "anthropic_messages",
    "agenerate_content": "gemini",
    "agenerate_content_stream": "gemini",
}
BY_PATH = "allm_passthrough_route"
"""A provider's own body, for a deployment. Its path gives the API."""
RAW = "pass_through_endpoint"
"""Forwarded with no deployment, and so with no hook in which to prepare it."""

# Without the `a` of their asynchronous forms.
_HARMLESS = """
    embedding search apply_guardrail call_mcp_tool list_mcp_tools
    create_file file_content file_delete file_list file_retrieve
    cancel_batch list_batches retrieve_batch
    cancel_responses delete_responses get_responses list_input_items
    cancel_interaction delete_interaction get_interaction
    create_assistants delete_assistant get_assistants
    create_thread get_thread add_message _add_message get_messages
    create_fine_tuning_job cancel_fine_tuning_job list_fine_tuning_jobs retrieve_fine_tuning_job
    video_content video_delete video_get_character video_list video_retrieve video_retrieve_job
    video_status
    vector_store_create vector_store_delete vector_store_list vector_store_retrieve
    vector_store_search vector_store_update ingest
    vector_store_file_content vector_store_file_create vector_store_file_delete
    vector_store_file_list vector_store_file_retrieve vector_store_file_update
    create_container delete_container list_containers retrieve_container
    delete_container_file list_container_files retrieve_container_file
    retrieve_container_file_content upload_container_file
    create_sandbox delete_sandbox run_code code_interpreter_tool
    create_skill delete_skill get_skill list_skills
    create_agent delete_agent get_agent list_agents list_agent_versions
    create_eval cancel_eval delete_eval get_eval list_evals update_eval
    cancel_run delete_run get_run list_runs
    moderation rerank ocr speech transcription image_generation image_edit
    create_video video_generation video_create_character video_edit video_extension video_remix
    create_realtime_transcription_session
"""
HARMLESS = frozenset(form for name in _HARMLESS.split() for form in (name, f"a{name}"))
